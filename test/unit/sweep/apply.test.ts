import { describe, expect, test } from "vitest";
import { Failure, FailureLog } from "../../../src/host/failure.ts";
import { apply } from "../../../src/sweep/apply.ts";
import { invert, STEP_ORDER } from "../../../src/sweep/change.ts";
import { openDataplane } from "../../../src/sweep/env.ts";
import { journalWithheld } from "../../../src/sweep/journalling.ts";
import { countChanges, failuresIn, putBackIn, withStatus } from "../../../src/sweep/results.ts";
import { simulatedStore } from "../../model/store.ts";
import { momentOf } from "../../model/world.ts";

const WHY = { code: "netns-gone", reason: "its namespace is gone" };
const ALIVE = { code: "process", reason: "it runs again" };
const BUSY = new Failure("other", "the table is busy");

/** Each of its items has a `name`, by which the fake node logs and refuses it. */
function removalOf(id) {
  const address = `10.42.0.${id.charCodeAt(0)}`;
  const rule = { chain: `CNI-DN-${id}`, text: `-A CNI-DN-${id} -j DNAT --to-destination ${address}`, position: 1 };
  return {
    kind: "remove",
    id,
    network: "cbr0",
    cause: "stale",
    ...WHY,
    evidence: [],
    addresses: [address],
    forwards: [{ protocol: "udp", hostPort: 53, address, containerPort: 53 }],
    tables: [{ name: `${id}.rules`, backend: "iptables-nft", family: "ipv4", rules: [rule] }],
    leases: [{ name: `${id}.lease`, id, network: "cbr0", address, writtenMs: 0 }],
    files: [
      { name: `${id}.result`, path: `/results/${id}` },
      { name: `${id}.ports`, path: `/ports/${id}`, lock: "/ports/lock" },
    ],
  };
}

function reorderOf(id) {
  const { cause, tables, leases, files, ...rest } = removalOf(id);
  return { ...rest, kind: "reorder", ahead: [{ id: "live" }], moves: tables };
}

const itemsOf = ({ tables, leases, files }) => [...tables, ...leases, ...files];

/** `log` has the journal's entries, the writes and the flushes, in their order. `present` has the items that are there. */
function fakeNode(removals = []) {
  const world = { notes: new Map(), boot: 1, uptime: 0, wallMs: 0 };
  const node = {
    world,
    log: [],
    journal: [],
    present: new Set(removals.flatMap(itemsOf)),
    /** Names of items that a write fails on, and kinds of step that fail as a whole. */
    failing: new Set(),
    takeLog: () => node.log.splice(0),
  };
  function change(kind, item) {
    if (/^(remove|release)/.test(kind)) return node.present.delete(item);
    return !node.present.has(item) && Boolean(node.present.add(item));
  }
  const writeOf = (kind) => async (items) => {
    node.log.push(`${kind} ${items.map(({ name }) => name)}`);
    if (node.failing.has(kind)) throw new Error(`${kind} failed`);
    const { refused = [], taken = [] } = Object.groupBy(items, ({ name }) =>
      node.failing.has(name) ? "refused" : "taken",
    );
    return {
      changed: taken.filter((item) => change(kind, item)),
      errors: new Map(refused.map((item) => [item, BUSY])),
    };
  };
  async function flushFlows({ which, forwards }) {
    node.log.push(`flush ${which} ${forwards.map(({ address }) => address)}`);
    if (node.failing.has("flush")) throw new Error("conntrack failed");
  }
  function journal(events) {
    node.journal.push(...events);
    node.log.push(...events.map(({ event, id }) => `journal ${event} ${id}`));
  }
  node.env = {
    caller: "command",
    failures: new FailureLog(),
    store: { ...simulatedStore(world, () => false, "test", {}), journal },
    dataplane: {
      now: () => momentOf(world),
      write: new Proxy({}, { get: (_, kind) => writeOf(kind) }),
      flushFlows,
    },
  };
  return node;
}

const statusesOf = (results) => results.map(({ status }) => status);
const eventsIn = ({ journal }) => journal.map(({ event }) => event);
const [A, B, C] = ["a", "b", "c"].map(removalOf);

test("STEP_ORDER has each kind of step that the dataplane can write, once", () => {
  const { write } = openDataplane({ programs: {}, budget: {} });
  expect(STEP_ORDER.toSorted()).toEqual(Object.keys(write).sort());
});

describe("a removal", () => {
  test("is journalled first, runs its steps in order with one write for all changes, and flushes last", async () => {
    const node = fakeNode([A, B]);
    expect(await apply(node.env, [A, B], { batch: "7" })).toEqual(withStatus("done", [A, B]));
    expect(node.log).toEqual([
      "journal remove a",
      "journal remove b",
      "removeSavedPorts a.ports,b.ports",
      "removeRules a.rules,b.rules",
      "releaseLeases a.lease,b.lease",
      "removeFiles a.result,b.result",
      "flush forwarded 10.42.0.97,10.42.0.98",
    ]);
    expect(node.journal[0]).toMatchObject({ batch: "7", ...WHY, cuts: A.tables, files: A.files });
    expect(node.env.store.pending.keys()).toEqual([]);
  });

  test("keeps its lease if its rules stay, and does not stop the others", async () => {
    const node = fakeNode([A, B, C]);
    node.failing.add("b.rules");
    const results = await apply(node.env, [A, B, C]);
    expect(statusesOf(results)).toEqual(["done", "failed", "done"]);
    expect([...node.present].map(({ name }) => name)).toEqual(["b.rules", "b.lease", "b.result"]);
    expect(node.journal.slice(3)).toMatchObject([
      { event: "remove-failed", id: "b", code: "write-failed", reason: BUSY.message },
    ]);
  });

  test("whose write throws is a failed result, and its flows are flushed all the same", async () => {
    const node = fakeNode([A]);
    node.failing.add("removeRules");
    expect(await apply(node.env, [A])).toMatchObject([
      { status: "failed", failure: { message: "removeRules failed" } },
    ]);
    expect(node.log.slice(2)).toEqual(["removeRules a.rules", "journal remove-failed a", "flush forwarded 10.42.0.97"]);
  });

  test("lists only the leases and files that really went", async () => {
    const node = fakeNode([A]);
    for (const item of [A.leases[0], A.files[0]]) node.present.delete(item);
    expect(await apply(node.env, [A])).toEqual([{ status: "done", change: { ...A, leases: [], files: [A.files[1]] } }]);
  });

  test("whose flush fails is done, and leaves the flush to a later sweep", async () => {
    const { env, failing } = fakeNode([A]);
    failing.add("flush");
    expect(statusesOf(await apply(env, [A]))).toEqual(["done"]);
    expect(env.failures.warnings).toMatchObject([{ code: "flows-not-moved" }]);
    const { pending } = env.store;
    expect(pending.keys().map(pending.read)).toMatchObject([{ which: "forwarded", forwards: A.forwards }]);
  });
});

describe("a reversal", () => {
  const undo = (change) => invert(change, "undo", ALIVE);

  test("restores all that the removal took, and is journalled after its writes", async () => {
    const node = fakeNode([A]);
    const [{ change }] = await apply(node.env, [A]);
    expect(node.present.size).toBe(0);
    node.takeLog();
    expect(statusesOf(await apply(node.env, [undo(change)]))).toEqual(["done"]);
    expect(node.present).toEqual(new Set(itemsOf(A)));
    expect(node.log).toEqual([
      "putBackRules a.rules",
      "flush all 10.42.0.97",
      "restoreFiles a.result,a.ports",
      "restoreLeases a.lease",
      "journal undo a",
    ]);
    expect(node.journal.at(-1)).toEqual({ event: "undo", id: "a", network: "cbr0", ...ALIVE });
  });

  test("of a reorder restores the order", async () => {
    const node = fakeNode();
    const reorder = reorderOf("a");
    await apply(node.env, [reorder]);
    expect(node.takeLog()).toEqual(["journal reorder a", "reorderRules a.rules", "flush forwarded 10.42.0.97"]);
    node.present.clear();
    await apply(node.env, [undo(reorder)]);
    expect(node.takeLog()).toEqual(["restoreOrder a.rules", "flush all 10.42.0.97", "journal undo a"]);
  });

  test("goes on after a failed step, and flushes nothing if no rule came back", async () => {
    const node = fakeNode();
    node.failing.add("putBackRules");
    expect(await apply(node.env, [undo(A)])).toMatchObject([
      { status: "done", failure: { message: "putBackRules failed" } },
    ]);
    expect(node.log.slice(1)).toEqual(["restoreFiles a.result,a.ports", "restoreLeases a.lease", "journal undo a"]);
  });

  test("is journalled and flushed only if it changed something", async () => {
    const node = fakeNode([A]);
    for (const { name } of itemsOf(B)) node.failing.add(name);
    expect(statusesOf(await apply(node.env, [A, B, C].map(undo)))).toEqual(["needless", "failed", "done"]);
    expect(node.log.filter((line) => /^(flush|journal)/.test(line))).toEqual([
      "flush all 10.42.0.99",
      "journal undo c",
    ]);
  });
});

describe("a change that keeps failing", () => {
  async function failedTwice() {
    const node = fakeNode([A]);
    node.failing.add("a.rules");
    await apply(node.env, [A]);
    await apply(node.env, [{ ...A, reason: "a later sweep has other evidence" }]);
    expect(eventsIn(node)).toEqual(["remove", "remove-failed"]);
    node.journal.length = 0;
    return node;
  }

  test("is journalled once, and again when it succeeds", async () => {
    const node = await failedTwice();
    node.failing.clear();
    await apply(node.env, [A]);
    expect([eventsIn(node), node.env.store.journalled.keys()]).toEqual([["remove"], []]);
  });

  test.for([
    ["after a day", { uptime: 24 * 3600 }, A],
    ["after a reboot", { boot: 2 }, A],
    ["if it takes something else", {}, { ...A, leases: [] }],
  ])("is journalled again %s", async ([, moment, removal]) => {
    const node = await failedTwice();
    Object.assign(node.world, moment);
    await apply(node.env, [removal]);
    expect(eventsIn(node)).toEqual(["remove", "remove-failed"]);
  });
});

test("a dry run withholds every kind of change, and writes nothing", async () => {
  const node = fakeNode([A]);
  const repair = { kind: "repair", id: "d", reason: "its rules are missing", steps: { rewriteRules: [{}] } };
  const changes = [A, reorderOf("b"), invert(C, "undo", ALIVE), repair];
  expect(await apply({ ...node.env, isDryRun: true }, changes)).toEqual(withStatus("withheld", changes));
  expect([node.log, node.world.notes.size]).toEqual([[], 0]);
});

test("a withheld removal is journalled once, until a complete sweep no longer withholds it", () => {
  const node = fakeNode();
  function entriesOfSweep(changes, isComplete) {
    journalWithheld(node.env, withStatus("withheld", changes), isComplete);
    return node.takeLog();
  }
  expect(entriesOfSweep([A], true)).toEqual(["journal would-remove a"]);
  expect(entriesOfSweep([], false)).toEqual([]);
  expect(entriesOfSweep([A, B], true)).toEqual(["journal would-remove b"]);
  expect(entriesOfSweep([B], true)).toEqual([]);
  expect(entriesOfSweep([A, B], true)).toEqual(["journal would-remove a"]);
});

describe("the results", () => {
  test("tell removals that failed for one cause as one, and each reversal by itself", () => {
    const reversals = [A, B].map((removal) => invert(removal, "put-back", ALIVE));
    const results = [
      ...withStatus("failed", [A, B, ...reversals], BUSY),
      ...withStatus("failed", [C], new Failure("out-of-time", "time ran out")),
    ];
    expect(failuresIn(results).map(({ message, retry }) => [message, retry])).toEqual([
      ["cannot remove the rules of a and 1 more: the table is busy", true],
      ["cannot put back all of a: the table is busy", false],
      ["cannot put back all of b: the table is busy", false],
      ["cannot remove the rules of c: time ran out", true],
    ]);
  });

  test("give a removal that was put back the recheck's reason", () => {
    const results = [
      ...withStatus("done", [invert(A, "put-back", ALIVE), invert(B, "undo", ALIVE)]),
      ...withStatus("needless", [invert(C, "put-back", ALIVE)]),
    ];
    expect(putBackIn(results)).toEqual([{ ...A, ...ALIVE }]);
  });

  test("count each container once, and neither portmap's job, leftovers nor what was put back", () => {
    const tallies = {};
    countChanges({ raiseTally: (name, amount) => (tallies[name] = amount) }, [
      ...withStatus("done", [A, { ...A, network: "other" }, reorderOf("d")]),
      ...withStatus("done", [
        { ...B, isPortmapsJob: true },
        { ...C, cause: "unused" },
      ]),
      ...withStatus("reverted", [removalOf("e")]),
    ]);
    expect(tallies).toEqual({ removed: 1, reordered: 1 });
  });
});
