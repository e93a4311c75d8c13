// Debian's podman with netavark. test/cluster has the same with a later one, on both of its drivers.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { testNetavark } from "../support/netavark.ts";
import { CONFLIST } from "../support/node.ts";

testNetavark({ build: "debian", driver: "iptables" });

test("the conflist that podman's package brings is not in use under netavark", async () => {
  const node = await useNode({ installed: false, name: "podman" });
  await node.must(["mv", CONFLIST, "/etc/cni/net.d/87-podman-bridge.conflist"]);
  node.write("/var/lib/containers/storage/defaultNetworkBackend", "cni");
  expect(await node.findings()).toEqual(["not-in-chain"]);
  node.write("/var/lib/containers/storage/defaultNetworkBackend", "netavark");
  expect([(await node.ledger("doctor")).status, (await node.ledger("install")).stderr]).toEqual([
    0,
    expect.stringContaining("nothing needs installing"),
  ]);
});

test("a DNAT rule in a chain that no known netavark makes is named by doctor, and stays", async () => {
  const node = await useNode();
  const input = `table inet netavark {
    chain nv_later_dnat { tcp dport 3001 dnat ip to 10.88.0.9:80; }
    chain PREROUTING { type nat hook prerouting priority dstnat; fib daddr type local jump nv_later_dnat; }
  }`;
  await node.must(["nft", "-f", "-"], { input });
  await node.ledger("gc");
  expect(await node.json("doctor")).toMatchObject({
    findings: [],
    notes: [
      {
        code: "unknown-rule",
        message: expect.stringContaining("1 rule among netavark's"),
        evidence: [expect.stringContaining("10.88.0.9")],
      },
    ],
  });
});
