// CRI-O sends CHECK for every sandbox as it starts, and others send it periodically.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { DATA_DIR } from "../support/node.ts";

/** Returns the function that makes a CHECK, and tells whether it swept. Only a sweep lists POSTROUTING. */
function checking(node) {
  node.shim(
    "iptables-restore",
    'input=$(cat); [[ $input != *"-S POSTROUTING"* ]] || touch /run/swept; $real "$@" <<<"$input"',
  );
  return async (pod) => {
    await node.must(["rm", "-f", "/run/swept"]);
    await node.cni("CHECK", pod, { only: ["ledger"] });
    return node.exists("/run/swept");
  };
}

test.for([
  ["enforce", false],
  ["report", true],
])(
  "a run of CHECKs in %s mode sweeps once, and once more for a pod that has died since",
  async ([mode, keepsRules]) => {
    const node = await useNode({ ledger: { mode } });
    const [live, doomed] = await Promise.all(
      [80, 81].map((port) => node.startPod(`p${port}`, { ports: [port], idle: true })),
    );
    const sweeps = checking(node);
    const run = async () => [await sweeps(live), await sweeps(live), await sweeps(live)];
    expect(await run()).toEqual([true, false, false]);
    await node.kill(doomed);
    expect([await run(), await node.hasRules(doomed)]).toEqual([[true, false, false], keepsRules]);
  },
);

test("a periodic CHECK collects a pod of which no record tells, and fails for lost rules without a sweep", async () => {
  const node = await useNode();
  const live = await node.startPod("live", { ports: [80], idle: true });
  const sweeps = checking(node);
  await sweeps(live);
  const unknown = await node.deadPod("unknown", { ports: [81], recorded: false });
  for (const path of ["any", "check"].map((kind) => `${DATA_DIR}/sweeps/${kind}.json`)) {
    const stamp = JSON.parse(node.read(path));
    node.write(path, JSON.stringify({ ...stamp, uptime: stamp.uptime - 61 }));
  }
  expect([await sweeps(live), await node.hasRules(unknown)]).toEqual([true, false]);

  await node.cni("DEL", live, { only: ["portmap"] });
  const { status, stdout } = await node.plugin("CHECK", live, "ledger");
  expect([status, JSON.parse(stdout).code]).toEqual([1, 100]);
});
