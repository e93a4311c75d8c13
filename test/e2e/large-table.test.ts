// In nft mode a large table is listed in blocks. That must show all that iptables-save would.

import { describe, expect, test } from "vitest";
import { startFakeApi } from "../support/fake-api.ts";
import { useNode } from "../support/fixture.ts";
import { absentPods, litter, restoreInputFor } from "../support/litter.ts";
import { chainOf } from "../support/pods.ts";
import { nodeOf } from "../support/service-shapes.ts";
import { addServices, hookServices, objectsFor } from "../support/services.ts";

/** Services and endpoints, with just enough chains to count as large. */
const SIZE = [200, 2000];

const restore = (node, ...lines) =>
  node.must(["iptables-restore", "--noflush"], { input: `*nat\n${lines.join("\n")}\nCOMMIT\n` });

async function enlarge(node) {
  await addServices(node, ...SIZE);
  await hookServices(node);
  return node.shim("iptables-save", "echo 'the table was to be listed in blocks' >&2; exit 4");
}

describe.for([
  ["this system's", undefined],
  ["Debian bullseye's", "bullseye"],
  ["Debian sid's", "sid"],
])("with %s iptables", ([, suite]) => {
  test("a large table gives the verdicts of a small one, also on a chain with no jump or a foreign one", async () => {
    const node = await useNode({ suite });
    await node.startPod("live", { ports: [80], idle: true, recorded: false });
    const [unhooked, pinned] = absentPods(2);
    await litter(node, [unhooked, pinned]);
    await restore(node, "-D CNI-HOSTPORT-DNAT 2", "-N ZONE", `-A ZONE -j ${chainOf(pinned)}`);
    const small = await node.json("list");
    const codeOf = (pod) => small.owners.find(({ chains }) => chains.includes(chainOf(pod))).code;
    expect([codeOf(unhooked), codeOf(pinned)]).toEqual(["unnamed-chain", "foreign-rule"]);

    await enlarge(node);
    expect(await node.json("list")).toEqual(small);
  });
});

test("chains that come and go during the listing raise no doubt", async () => {
  const node = await useNode();
  await node.startPod("live", { ports: [80], idle: true });
  const [leaving, coming] = absentPods(2);
  await litter(node, [leaving]);
  await restore(node, "-N ZONE");
  await enlarge(node);
  const gone = [`-D CNI-HOSTPORT-DNAT 2`, `-F ${chainOf(leaving)}`, `-X ${chainOf(leaving)}`, "-X ZONE"];
  node.write("/run/change", `*nat\n${gone.join("\n")}\nCOMMIT\n${restoreInputFor([coming])}`);
  node.shim(
    "iptables-restore",
    'input=$(cat); [[ $input == *CNI-DN-* ]] && mkdir /run/changed 2>&- && $real -n </run/change; $real "$@" <<<"$input"',
  );
  expect(await node.json("gc", "--grace-seconds=0")).toMatchObject({ removed: [{ id: coming.id }], problems: [] });
});

test("Services are compared in a large table, and a fault in its last block is found", async () => {
  const node = await useNode();
  const api = await startFakeApi(node, { node: nodeOf("test-node", ["10.42.0.0/20"]), ...objectsFor(...SIZE) });
  await enlarge(node);
  await restore(node, "-F KUBE-SVC-99");
  expect(await node.json("doctor", `--kubeconfig=${api.kubeconfig}`)).toMatchObject({
    findings: [{ message: expect.stringContaining("default/service-99") }],
    unchecked: [],
    servicesChecked: SIZE[0],
  });
});

test("a native rule in a large table does not blind gc, and one in the shared chain is reported", async () => {
  const node = await useNode();
  const old = await node.deadPod("old", { ports: [80] });
  await enlarge(node);
  await node.must(["nft", "add chain ip nat NATIVE; add rule ip nat NATIVE meta mark set numgen inc mod 2"]);
  expect((await node.json("gc")).removed).toMatchObject([{ id: old.id }]);

  await node.must(["nft", "add rule ip nat CNI-HOSTPORT-DNAT meta mark set numgen inc mod 2"]);
  expect(await node.ledger("gc")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("cannot list CNI-HOSTPORT-DNAT"),
  });
});

test("the name of a chain is never read as a command", async () => {
  const node = await useNode();
  await node.startPod("live", { ports: [80] });
  const allowSave = await enlarge(node);
  allowSave();
  const chain = { family: "ip", table: "nat", name: "INPUT\n-F PREROUTING" };
  await node.must(["nft", "-j", JSON.stringify({ nftables: [{ add: { chain } }] })]);
  expect([(await node.ledger("gc")).status, await node.answer(80)]).toEqual([0, "live"]);
});
