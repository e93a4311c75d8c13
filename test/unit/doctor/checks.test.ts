// The checks, on a saved node whose readings are changed one at a time. On it a dead pod shadows ports 80 and 443.

import { expect, test } from "vitest";
import { fixture, runOn } from "../../support/saved.ts";

const read = (value) => ({ state: "read", value });
const chainIn = ({ netfilter }, name) => netfilter.value.rules.chains.find(([key]) => key.endsWith(` ip ${name}`))[1];

/** What `doctor` says beyond what it says of the dead pod. */
async function doctorAfter(change) {
  const saved = JSON.parse(fixture("snapshots/v1.json"));
  change(saved);
  const { findings, notes, unchecked } = JSON.parse(
    (await runOn(JSON.stringify(saved), "doctor", "--json", "--snapshot")).stdout,
  );
  return [...findings, ...notes]
    .map(({ code }) => code)
    .filter((code) => !["shadowed", "stale", "leaked-lease"].includes(code))
    .concat(unchecked);
}

const mainChain = ({ sources }) => sources.config.value.chains[0];

test.for([
  ["nothing", () => undefined, []],
  ["a conntrack table at 89%", (saved) => (saved.sources.conntrackTable = read({ count: 899, limit: 1000 })), []],
  ["one at 90%", (saved) => (saved.sources.conntrackTable = read({ count: 900, limit: 1000 })), ["conntrack-filling"]],
  ["one at 99%", (saved) => (saved.sources.conntrackTable = read({ count: 995, limit: 1000 })), ["conntrack-full"]],
  ["no connection tracking", (saved) => (saved.sources.conntrackTable = read()), []],
  ["ledger ahead of portmap", (saved) => mainChain(saved).plugins.reverse(), ["misordered"]],
  ["no entry", (saved) => mainChain(saved).plugins.pop(), ["not-in-chain"]],
  ["a wrong mode", (saved) => (mainChain(saved).plugins[2].mode = "enforced"), ["bad-config"]],
  ["an entry whose DaemonSet is gone", (saved) => (mainChain(saved).plugins[2].requireWatch = true), ["lapsed"]],
  ["no iptables", (saved) => (saved.sources.tools.value.installed = ["nft"]), ["tool-missing"]],
  ["no bridge plugin", (saved) => (saved.sources.plugins.value[0].absent = ["bridge"]), ["tool-missing"]],
  [
    "a server on the host",
    (saved) => (saved.sources.listeners = read([{ protocol: "udp", hostPort: 53 }])),
    ["hidden-server"],
  ],
  [
    "a DNAT ahead of portmap's",
    (saved) => chainIn(saved, "nat PREROUTING").lines.unshift("-A PREROUTING -p udp -j REDIRECT"),
    ["intercepted"],
  ],
  ["a drop", (saved) => chainIn(saved, "nat POSTROUTING").lines.unshift("-A POSTROUTING -p udp -j DROP"), ["blocked"]],
  [
    "a drop for some",
    (saved) => chainIn(saved, "nat POSTROUTING").lines.unshift("-A POSTROUTING -s 203.0.113.9/32 -j DROP"),
    ["cannot-tell"],
  ],
  ["no answer on routes", (saved) => (saved.netfilter.value.answers.routes = []), ["cannot-tell"]],
])("with %s", async ([, change, said]) => expect(await doctorAfter(change)).toEqual(said));

const { sources, evidence } = JSON.parse(fixture("snapshots/v1.json"));
const readingsIn = (part, readings) =>
  Object.keys(readings).flatMap((name) => (readings[name].state ? [[part, name]] : []));

test.for([...readingsIn("sources", sources), ...readingsIn("evidence", evidence)])(
  "a failure to read %s.%s is never an all-clear, nor a new finding about a live pod",
  async ([part, name]) => {
    const said = await doctorAfter((saved) => (saved[part][name] = { state: "failed", why: "it broke" }));
    expect(said.filter((each) => !each.includes("it broke") && each !== "unsure")).toEqual([]);
    expect(said.join()).toContain("it broke");
  },
);
