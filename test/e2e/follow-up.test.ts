// What a plugin call leaves undone gets done, with no watch.

import { describe, expect, test } from "vitest";
import { withRulesAmong } from "../support/crowd.ts";
import { useNode } from "../support/fixture.ts";
import { absentPods, litter } from "../support/litter.ts";
import { DATA_DIR } from "../support/node.ts";
import { conflistWith, stray, within } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";

/** Between its fork and its exec, a program that the follow-up starts has the follow-up's command line. */
async function followUps(node) {
  const found = [...(await node.must(["ps", "-eo", "pid,ppid,args"])).matchAll(/^ *(\d+) +(\d+) ledger follow-up/gm)];
  return found.filter(([, , parent]) => !found.some(([, pid]) => pid === parent)).length;
}
const untilItEnds = (node) => eventually("the follow-up has ended", async () => (await followUps(node)) === 0, 60);
const spoolOf = (node) => node.list(`${DATA_DIR}/queue`).filter((name) => name.endsWith(".request"));

async function blockedNode(options, ports = [80]) {
  const node = await useNode(options);
  const successors = [];
  for (const port of ports) {
    await node.deadPod(`old-${port}`, { ports: [`${port}:80`] });
    successors.push(await node.startPod(`new-${port}`, { ports: [`${port}:80`], recorded: false }));
  }
  return { node, successors };
}

/** Makes every write fail, until the returned function is called. */
const failWrites = (node) =>
  node.shim("iptables-restore", 'input=$(cat); [[ $input != *"-D "* ]] || exit 4; $real "$@" <<<"$input"');

describe.for(["bun", "pkg"])("with the %s binary", (binary) => {
  test("one follow-up tries until every port is free, and then ends", async () => {
    const { node, successors } = await blockedNode({ binary }, [80, 81]);
    const mend = failWrites(node);
    for (const pod of successors) expect(await node.cni("ADD", pod, { only: ["ledger"] })).toContain("is blocked");
    expect(await followUps(node)).toBe(1);

    mend();
    await untilItEnds(node);
    expect([await node.answer(80), await node.answer(81), spoolOf(node)]).toEqual(["new-80", "new-81", []]);
  });

  test("a call that its watchdog ends has said so, and has handed over", async () => {
    const { node, successors } = await blockedNode({ binary });
    const { command, ...call } = node.callFor("ADD", successors[0], "ledger", within(3));
    // It starts late, and then its first write to the journal hangs past the watchdog.
    const trace = [
      "strace",
      "-o/dev/null",
      `-P${DATA_DIR}/journal.jsonl`,
      "-P/run/input",
      "-einject=write:delay_enter=5s",
    ];
    node.write("/run/input", call.input);
    const result = await node.run(
      [...trace, "-einject=read:delay_exit=1500ms:when=1", "sh", "-c", 'exec "$0" </run/input', ...command],
      call,
    );
    expect(result).toMatchObject({
      status: 0,
      stderr: expect.stringMatching(/80\/tcp of \w+ may be blocked: time ran out/),
    });

    await node.untilAnswers(80, "new-80");
    expect(node.events("remove")).toMatchObject([{ trigger: "follow-up" }]);
  });
});

test("a call that ends its work leaves nothing behind, also when a live pod keeps its port", async () => {
  const { node, successors } = await blockedNode();
  await node.cni("ADD", successors[0], { only: ["ledger"], ...within(60) });
  const rival = await node.startPod("rival", { ports: [80], idle: true, recorded: false });
  expect(await node.cni("ADD", rival, { only: ["ledger"], ...within(60) })).toContain("whose pod is live");
  expect([await followUps(node), spoolOf(node)]).toEqual([0, []]);
});

test("a DEL that has no time for all removals says so, and the follow-up makes the rest", async () => {
  const node = await useNode();
  await node.startPod("first", { ports: [79], idle: true });
  const dead = absentPods(520);
  await litter(node, dead);
  node.shim(
    "iptables-restore",
    'input=$(cat); [[ $input == *-X* ]] && mkdir /run/slow && sleep 600; $real "$@" <<<"$input"',
  );
  // The watchdog leaves a call 6% of its time to sum up, and a busy machine needs more than 0.2 s for 520 removals.
  expect(await node.cni("DEL", stray(), { only: ["ledger"], ...within(20) })).toMatch(/and 19 more: time ran out/);
  await untilItEnds(node);
  expect(await withRulesAmong(node, dead)).toEqual([]);
});

test("a follow-up gives up in the end, and says what stays blocked", async () => {
  const { node, successors } = await blockedNode();
  failWrites(node);
  await node.cni("ADD", successors[0], { only: ["ledger"], ...within(1) });
  await untilItEnds(node);
  const own = node.events("warning").filter(({ trigger, code }) => trigger === "follow-up" && code === "port-blocked");
  expect([own.length, node.events("remove").length, spoolOf(node)]).toEqual([1, 1, []]);
});

test.for([
  ["the network is switched to report mode", (node) => node.setConflist(conflistWith({ ledger: { mode: "report" } }))],
  ["ledger is uninstalled", (node) => node.must([node.binary, "uninstall"])],
])("a follow-up stops when %s", async ([, stop]) => {
  const { node, successors } = await blockedNode();
  failWrites(node);
  await node.cni("ADD", successors[0], { only: ["ledger"], ...within(60) });
  expect(await followUps(node)).toBe(1);
  await stop(node);
  await untilItEnds(node);
  expect(spoolOf(node)).toEqual([]);
});
