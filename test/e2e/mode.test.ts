// Each way in which an operator's `report` could be lost. test/unit/verdict/mode.test.ts has all rules of the decision.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { CONFLIST, DATA_DIR } from "../support/node.ts";
import { conflistWith, stray } from "../support/pods.ts";

test("after an uninstall, a replayed DEL or CHECK changes nothing, until the next install", async () => {
  const node = await useNode();
  await node.must([node.binary, "install"]);
  const live = await node.startPod("live", { ports: [81], idle: true });
  node.cache(live);
  const old = await node.deadPod("old", { ports: [80] });
  expect(await node.json("uninstall")).toMatchObject({ complete: false, callers: ["live"] });

  await node.cni("CHECK", live, { only: ["ledger"] });
  await node.cni("DEL", stray(), { only: ["ledger"] });
  expect([await node.hasRules(old), node.events("would-remove").length]).toEqual([true, 1]);

  await node.must([node.binary, "install"]);
  await node.cni("DEL", stray(), { only: ["ledger"] });
  expect(await node.hasRules(old)).toBe(false);
});

test("a misspelt key `mode` fails no pod and removes nothing, and doctor says why", async () => {
  const node = await useNode({ ledger: { mdoe: "report" } });
  const old = await node.deadPod("old", { ports: [80] });
  const { complaints } = await node.startPod("new", { ports: [80], idle: true });
  await node.must([node.binary, "watch", "--once"]);
  expect([complaints, await node.hasRules(old), (await node.ledger("doctor")).stdout]).toEqual([
    expect.stringContaining('"mdoe" may be meant as mode'),
    true,
    expect.stringContaining(`Mode of cbr0: report, because the entry in ${CONFLIST} has the key "mdoe"`),
  ]);
});

test("a conflist or a note that cannot be read does not end report mode", async () => {
  const node = await useNode();
  const old = await node.deadPod("old", { ports: [80] });
  await node.must([node.binary, "install", "--mode=report"]);
  node.write(`${DATA_DIR}/install/current.json`, "{");
  node.write(CONFLIST, node.read(CONFLIST).slice(0, 40));
  await node.cni("DEL", stray(), { only: ["ledger"] });
  await node.ledger("watch", "--once");

  node.setConflist(conflistWith({ installed: false }));
  await node.must([node.binary, "watch", "--once", "--keep-installed"]);
  expect([await node.hasRules(old), (await node.json("doctor")).modes]).toEqual([
    true,
    [{ network: "cbr0", mode: "report", because: `the entry in ${CONFLIST} says so` }],
  ]);
});

test("a host without a conflist stores its mode, which the timer obeys", async () => {
  const node = await useNode({ installed: false });
  const old = await node.deadPod("old", { ports: [80] });
  node.remove(CONFLIST);
  node.write("/var/lib/containers/storage/defaultNetworkBackend", "netavark");
  const timer = () => node.must([node.binary, "watch", "--once", "--keep-installed", "--repair"]);

  await node.must([node.binary, "install", "--mode=report"]);
  await timer();
  expect([await node.hasRules(old), node.events("would-remove").length, (await node.json("doctor")).modes]).toEqual([
    true,
    1,
    [{ network: "cbr0", mode: "report", because: expect.stringContaining("for this host") }],
  ]);
  await node.must([node.binary, "install", "--mode=enforce"]);
  await timer();
  expect(await node.hasRules(old)).toBe(false);
});
