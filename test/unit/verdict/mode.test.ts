// One row for each rule by which the mode is decided.

import { expect, test } from "vitest";
import { chainOf } from "../../../src/config/chains.ts";
import { effectiveMode, modeOfPod } from "../../../src/verdict/mode.ts";
import { NOW } from "../../support/evidence.ts";

const REPORT = { mode: "report" };
const FAILED = { ok: false, error: new Error("EIO") };
const [ENFORCES, REPORTS] = ["enforce", "report"].map((label) => modeOfPod({ label }));
const read = (value) => ({ ok: true, value });

/** Without `keys` the chain has no entry. */
function chain(name, keys) {
  const plugins = [{ type: "portmap" }, ...(keys ? [{ type: "ledger", ...keys }] : [])];
  return chainOf({ name, plugins, isList: true }, "conflist", `/${name}.conflist`);
}
const conf = (chains, invalid = []) => ({ conf: read({ chains, invalid }) });
const withEntry = (keys) => conf([chain("net", keys)]);
const added = (...modes) => ({
  records: read(modes.map((mode, uptime) => ({ ...NOW, uptime, network: "net", mode }))),
});
const installed = (entry, isUninstalled = false) => ({ installed: read({ entry, isUninstalled }) });
const broken = (more) => ({ path: "/x.conflist", why: "it is not valid JSON", ...more });

const WATCH = { watch: { network: "net", keepsInstalled: false } };
const KEEPER = { watch: { network: "net", keepsInstalled: true } };
const told = (flag) => ({ watch: { ...WATCH.watch, flag } });
const ADD = { call: { network: "net", mode: "enforce", isPresentEntry: true } };
const DEL = { call: { ...ADD.call, isPresentEntry: false } };

function modeOf(actor, sources, network = "net") {
  const nothing = { ...withEntry(), ...added(), ...installed(), hostMode: read(undefined) };
  return effectiveMode(network, actor, { ...nothing, ...sources });
}

test.for([
  ["nothing says otherwise", WATCH, {}, "enforce", "default"],
  ["its entry reports", WATCH, withEntry(REPORT), "report", "/net.conflist says so"],
  ["its entry reports, and the watch was told to enforce", told("enforce"), withEntry(REPORT), "report", "says so"],
  ["the watch was told to report", told("report"), withEntry({}), "report", "this watch"],
  ["its entry has a bad value", WATCH, withEntry({ mode: "reprot" }), "report", "mode must be"],
  ["its entry's watch has lapsed", WATCH, withEntry({ requireWatch: true }), "report", "has not run lately"],
  ["its entry's watch lives", WATCH, { ...withEntry({ requireWatch: true }), watched: ENFORCES }, "enforce", "label"],
  ["its entry's watch reports", WATCH, { ...withEntry({ requireWatch: true }), watched: REPORTS }, "report", "label"],
  [
    "the label enforces, and the host has stored report mode",
    told("enforce"),
    { watched: ENFORCES, hostMode: read("report") },
    "report",
    "this host",
  ],
  ["the host has stored report mode", ADD, { ...withEntry({}), hostMode: read("report") }, "report", "this host"],
  ["its entry is gone, and its latest ADD reported", WATCH, added("enforce", "report"), "report", "latest ADD"],
  ["its entry is gone, and its latest ADD enforced", WATCH, added("report", "enforce"), "enforce", "latest ADD"],
  [
    "its entry is gone, and the last install reported",
    DEL,
    { ...added("enforce"), ...installed(REPORT) },
    "report",
    "install",
  ],
  [
    "its entry is gone, and is kept in enforce mode",
    KEEPER,
    { ...added("report"), ...installed({}) },
    "enforce",
    "install",
  ],
  ["its entry is gone, and the watch was told to enforce", told("enforce"), added("report"), "enforce", "this watch"],
  ["only another network has an entry", WATCH, conf([chain("net"), chain("b", REPORT)]), "report", "network b"],
  ["a DEL replays an entry that now reports", DEL, withEntry(REPORT), "report", "says so"],
  ["a DEL replays an entry after an uninstall", DEL, installed({}, true), "report", "uninstalled"],
  [
    "an entry was added by hand after an uninstall",
    DEL,
    { ...withEntry({}), ...installed({}, true) },
    "enforce",
    "entry",
  ],
  ["a watch runs after an uninstall", WATCH, installed(undefined, true), "enforce", "default"],
  ["an ADD brings the present entry", ADD, { conf: FAILED }, "enforce", "this call"],
  ["a file that may be its own is broken", WATCH, conf([], [broken({ mayHaveEntry: true })]), "report", "/x.conflist"],
  ["its drop-in is broken", WATCH, conf([chain("net", {})], [broken({ network: "net" })]), "report", "/x.conflist"],
  ["another file is broken", WATCH, conf([chain("net", {})], [broken({ mayHaveEntry: true })]), "enforce", "entry"],
  ["a file that has no entry is broken", WATCH, conf([], [broken({ mayHaveEntry: false })]), "enforce", "default"],
])("where %s", ([, actor, sources, mode, because]) => {
  expect(modeOf(actor, sources)).toEqual({ mode, because: expect.stringContaining(because) });
});

test("a call whose own network reports changes no other", () => {
  const sources = conf([chain("net", REPORT), chain("b", {})]);
  expect([modeOf(DEL, sources, "b").mode, modeOf(WATCH, sources, "b").mode]).toEqual(["report", "enforce"]);
});

test.for([
  ["conf", withEntry(REPORT)],
  ["records", added("report")],
  ["installed", installed(REPORT)],
  ["hostMode", { hostMode: read("report") }],
])("a failed read of %s does not turn report into enforce", ([source, sources]) => {
  const modes = [WATCH, KEEPER, DEL].flatMap((actor) =>
    [sources, { [source]: FAILED }].map((each) => modeOf(actor, each).mode),
  );
  expect(new Set(modes)).toEqual(new Set(["report"]));
});

test.for([
  [{ Mode: "report" }, "report"],
  [{ mdoe: "reprot" }, "report"],
  [{ "mode ": "dry" }, "report"],
  [{ mode: "enforce", policy: "Report" }, "report"],
  [{ MODE: "enforce" }, "enforce"],
  [{ comment: "set mode to report to stop it" }, "enforce"],
])("an entry with %j is in %s mode", ([keys, mode]) => {
  expect(modeOf(WATCH, withEntry(keys)).mode).toBe(mode);
});

test.for([
  [{ label: "unset" }, "enforce", "enforce"],
  [{ label: "unset" }, "report", "report"],
  [{ label: "unset" }, undefined, undefined],
  [{ label: "report" }, "enforce", "report"],
  [{ label: "enforce" }, "report", "enforce"],
  [{ label: "enforce", veto: "its successor reports" }, "enforce", "enforce"],
  [{ label: "unset", veto: "its successor reports" }, "enforce", "report"],
  [{ label: "enforce", unwanted: "its DaemonSet is gone" }, "enforce", "report"],
  [{}, "enforce", "report"],
  [{}, undefined, "report"],
])("a pod that knows %j, with the flag %s, gives its entry the mode %s", ([desired, flag, mode]) => {
  expect(modeOfPod(desired, flag)?.mode).toBe(mode);
});
