// Plugin calls that come at once share a sweep.

import { describe, expect, test } from "vitest";
import { SEGMENT_BYTES } from "../../src/store/segments.ts";
import { callsFor, crowdOf, stopwatchIn, withRulesAmong } from "../support/crowd.ts";
import { useNode } from "../support/fixture.ts";
import { absentPods, litter } from "../support/litter.ts";
import { DATA_DIR } from "../support/node.ts";
import { chainOf, conflistWith, stray } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";
import { LONG, sized } from "../support/sizes.ts";

async function startedNode(options) {
  const node = await useNode(options);
  await node.startPod("first", { ports: [79], idle: true });
  return node;
}

test("successors and DELs that come at once are all served, by a few sweeps", async () => {
  const node = await startedNode();
  const dead = absentPods(sized(40, 110));
  const leaving = absentPods(sized(20, 40), 20_000);
  await litter(node, [...dead, ...leaving]);
  const successors = await crowdOf(node, dead.length);

  const { calls } = await stopwatchIn(node)([
    ...callsFor(node, "ADD", successors),
    ...callsFor(node, "DEL", leaving, ["ledger"], { mappings: [] }),
  ]);
  expect(calls.map(({ stderr }) => stderr).join("")).toBe("");
  expect(await withRulesAmong(node, [...dead, ...leaving, ...successors])).toEqual(successors);
  expect(new Set(node.events("remove").map(({ batch }) => batch)).size).toBeLessThan(dead.length / 2);
  expect(node.list(`${DATA_DIR}/queue`).filter((name) => name.endsWith(".request"))).toEqual([]);
});

/** Starts a DEL that leads a sweep, and holds it at its first look at the rules until `waiters` calls are in the queue. */
async function heldLeader(node, waiters, then = ":") {
  const isQueued = `(( $(ls ${DATA_DIR}/queue 2>/dev/null | grep -c 'request$') >= ${waiters} ))`;
  node.shim(
    "iptables-restore",
    `if mkdir /run/leading 2>/dev/null; then until ${isQueued}; do sleep 0.02; done; ${then}; fi; exec $real "$@"`,
  );
  const { command, input, env } = node.callFor("DEL", stray(), "ledger");
  const leader = node.start(command, { env });
  leader.child.stdin.end(input);
  await eventually("it leads", () => node.exists("/run/leading"));
  return leader;
}

test.for([
  ["dies", "a call that waits", "kill -KILL $PPID", "ADD"],
  ["is stopped", "the follow-up", "kill -STOP $PPID", "follow-up"],
])("a leader that %s is replaced by %s", async ([, , blow, trigger]) => {
  const node = await startedNode();
  await node.deadPod("old", { ports: [80] });
  const successor = await node.startPod("new", { ports: [80], recorded: false });
  await heldLeader(node, 1, blow);

  await node.cni("ADD", successor, { only: ["ledger"] });
  expect(await node.answer(80)).toBe("new");
  expect(node.events("remove")).toMatchObject([{ trigger }]);
});

test("a call that waits has its rules removed on its own word, even with no jump and no record", async () => {
  const node = await startedNode();
  const pods = [];
  for (const port of [80, 81, 82])
    pods.push(await node.startPod(`pod-${port}`, { ports: [port], recorded: false, idle: true }));
  await node.must(["iptables", "-t", "nat", "-D", "CNI-HOSTPORT-DNAT", "2"]);
  await node.must(["iptables", "-t", "nat", "-D", "CNI-HOSTPORT-DNAT", "2"]);
  await heldLeader(node, 4);

  await stopwatchIn(node)(callsFor(node, "DEL", [...pods, stray()], ["ledger"], { mappings: [] }));
  expect(await withRulesAmong(node, pods)).toEqual([]);
  expect(node.events("remove").filter(({ delegated }) => delegated).length).toBeGreaterThanOrEqual(2);
});

describe("an ADD whose port stays blocked says why, on stderr and in the journal", () => {
  const failingWrites =
    'input=$(cat); [[ $input != *"-D "* ]] || { echo "out of memory" >&2; exit 4; }; $real "$@" <<<"$input"';
  test.for([
    ["its pod is live", () => undefined, /whose pod is live: process \d+ runs/],
    [
      "somebody has added to its chain",
      (node, old) => node.kill(old).then(() => node.must(["iptables", "-t", "nat", "-A", chainOf(old), "-j", "LOG"])),
      /whose pod is unsure: no plugin writes this rule/,
    ],
    [
      "the network only reports",
      (node, old) => node.kill(old).then(() => node.setConflist(conflistWith({ ledger: { mode: "report" } }))),
      /which report mode leaves in place/,
    ],
    [
      "the write fails",
      (node, old) => node.kill(old).then(() => node.shim("iptables-restore", failingWrites)),
      /which could not be removed: .*out of memory/,
    ],
  ])("when the blocker stays because %s", async ([, cause, why]) => {
    const node = await useNode();
    const old = await node.startPod("old", { ports: [80], idle: true });
    const successor = await node.startPod("new", { ports: [80], idle: true, recorded: false });
    await cause(node, old);

    const complaints = await node.cni("ADD", successor, { only: ["ledger"] });
    const { reason } = node.events("warning").find(({ code }) => code === "port-blocked");
    expect(reason).toContain(`80/tcp of ${successor.id.slice(0, 12)} is blocked by a rule of default/old`);
    expect([reason, complaints]).toEqual([expect.stringMatching(why), expect.stringContaining(reason)]);
  });

  test("also when another call swept for it", async () => {
    const node = await startedNode();
    const successors = [];
    for (const name of ["one", "two"])
      successors.push(await node.startPod(name, { ports: [79], idle: true, recorded: false }));
    await heldLeader(node, 2);

    const { calls } = await stopwatchIn(node)(callsFor(node, "ADD", successors));
    for (const { stderr } of calls)
      expect(stderr).toMatch(/^ledger: 79\/tcp of \w+ is blocked by a rule of default\/first, whose pod is live/);
  });
});

describe("an ordinary DEL", () => {
  async function quietNode(ports = [80]) {
    const node = await useNode();
    const pod = await node.startPod("leaving", { ports });
    await node.must([node.binary, "gc"]);
    return { node, pod };
  }

  test("runs no program on a quiet node, and leaves the rules to portmap, as other sweeps do", async () => {
    const { node, pod } = await quietNode();
    const next = await node.startPod("next", { ports: [81], idle: true });
    const unshim = node.shim("iptables-restore", 'touch /run/ran; exec $real "$@"');
    for (const each of [pod, next]) expect(await node.cni("DEL", each, { only: ["ledger"] })).toBe("");
    expect(node.exists("/run/ran")).toBe(false);
    unshim();

    await node.cni("DEL", stray(), { only: ["ledger"] });
    expect((await node.ledger("watch", "--once")).stdout).not.toContain(pod.id);
    expect(await node.answer(80)).toBe("leaving");
  });

  test.for([
    ["a successor needs the port", (node) => node.startPod("new", { ports: [80], idle: true })],
    ["its link has gone", (node, pod) => node.kill(pod).then(() => node.cni("DEL", stray(), { only: ["ledger"] }))],
    ["an operator runs gc", (node) => node.ledger("gc")],
  ])("that portmap does not serve loses its rules once %s", async ([, event]) => {
    const { node, pod } = await quietNode();
    await node.cni("DEL", pod, { only: ["ledger"] });
    expect(await node.hasRules(pod)).toBe(true);
    await event(node, pod);
    expect(await node.hasRules(pod)).toBe(false);
  });

  test.for([
    ["its ID is unknown", (node, pod) => node.remove(node.recordFileOf(pod))],
    ["another record looks dead", (node) => node.deadPod("dead", { ports: [81] })],
    [
      "another record looks dead just after an earlier DEL has found the node quiet",
      async (node) => {
        const earlier = await node.startPod("earlier", { ports: [82], idle: true });
        const dying = await node.startPod("dying", { ports: [81], idle: true });
        await node.cni("DEL", earlier);
        await node.kill(dying);
      },
    ],
    [
      "the last sweep is old",
      (node) => {
        const path = `${DATA_DIR}/sweeps/any.json`;
        const stamp = JSON.parse(node.read(`${DATA_DIR}/sweeps/any.json`));
        node.write(path, JSON.stringify({ ...stamp, uptime: stamp.uptime - 61 }));
      },
    ],
  ])("sweeps when %s", async ([, unrest]) => {
    const { node, pod } = await quietNode();
    await unrest(node, pod);
    const dead = absentPods(1);
    await litter(node, dead);
    await node.cni("DEL", pod, { only: ["ledger"] });
    expect(await withRulesAmong(node, dead)).toEqual([]);
  });

  test("leaves the look to a call that began one after it had started", async () => {
    const { node, pod } = await quietNode();
    await node.cni("DEL", pod, { only: ["ledger"] });
    const dead = absentPods(1);
    await litter(node, dead);
    node.remove(`${DATA_DIR}/sweeps/any.json`);
    const stamp = JSON.parse(node.read(`${DATA_DIR}/sweeps/look.json`));
    async function leftAfterDel(uptime) {
      node.write(`${DATA_DIR}/sweeps/look.json`, JSON.stringify({ ...stamp, uptime }));
      await node.cni("DEL", pod, { only: ["ledger"] });
      return withRulesAmong(node, dead);
    }
    expect(await leftAfterDel(stamp.uptime + 3600)).toEqual(dead);
    expect(await leftAfterDel(stamp.uptime)).toEqual([]);
  });

  test("moves its UDP flows, and judges nobody else", async () => {
    const { node, pod } = await quietNode(["53/udp"]);
    await node.startPod("new", { ports: ["53/udp"] });
    const dead = absentPods(1);
    await litter(node, dead);
    expect(await node.answer("53/udp", { sourcePort: 40_000 })).toBe("leaving");

    await node.cni("DEL", pod);
    expect([await node.answer("53/udp", { sourcePort: 40_000 }), await withRulesAmong(node, dead)]).toEqual([
      "new",
      dead,
    ]);
  });
});

test(
  "a crowd of DELs without mappings leaves no chain, and each is in the journal with its removal",
  LONG,
  async () => {
    const node = await startedNode();
    const pods = absentPods(sized(60, 250));
    await litter(node, pods);
    await stopwatchIn(node)(callsFor(node, "DEL", pods, ["ledger"], { mappings: [] }));
    expect(await withRulesAmong(node, pods)).toEqual([]);
    for (const kind of ["del", "remove"])
      expect(new Set(node.events(kind).map(({ id }) => id))).toEqual(new Set(pods.map(({ id }) => id)));
  },
);

test("a crowd that finds the journal's segment full closes it once", async () => {
  const node = await startedNode();
  const pods = absentPods(6).map((pod) => ({ ...pod, ports: [] }));
  const line = `${node.read(`${DATA_DIR}/journal.jsonl`).split("\n")[0]}\n`;
  for (let number = 1; number <= 7; number++) node.write(`${DATA_DIR}/journal-000000000${number}-old.jsonl`, line);
  node.write(`${DATA_DIR}/journal.jsonl`, line.repeat(SEGMENT_BYTES / line.length + 1));
  // Each is held up after its write, so that all have seen the segment full before the first has closed it.
  const delayed = ["strace", "-fo/dev/null", `-P${DATA_DIR}/journal.jsonl`, "-einject=write:delay_exit=1s:when=1"];
  const calls = callsFor(node, "DEL", pods).flat();
  await Promise.all(calls.map(({ command, ...call }) => node.must([...delayed, ...command], call)));
  expect(node.list(DATA_DIR).filter((name) => name.endsWith("-old.jsonl"))).toHaveLength(6);
});
