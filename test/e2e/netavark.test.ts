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

test("a container on an internal network is owed no rule", async () => {
  const node = await useNode({ installed: false });
  const { id, address } = await node.startPod("db", { idle: true });
  async function findingsWith(internal) {
    const port_mappings = [{ host_ip: "", host_port: 8080, container_port: 80, protocol: "tcp", range: 1 }];
    const state = { container_id: id, network_name: "back", container_ip_v4: address, port_mappings, internal };
    node.write(`/run/containers/networks/firewall/ports/back_${id}`, JSON.stringify(state));
    return node.findings();
  }
  expect([await findingsWith(false), await findingsWith(true)]).toEqual([
    ["missing", "not-in-chain"],
    ["not-in-chain"],
  ]);
});

test("a jump that a starting container has come to rely on is put back", async () => {
  const node = await useNode();
  const chain = "NETAVARK-DN-1D8721804F16F";
  const dnat = (address) => `-A ${chain} -p tcp -m tcp --dport 8080 -j DNAT --to-destination ${address}:80`;
  const jump = `-A NETAVARK-HOSTPORT-DNAT -p tcp -m tcp --dport 8080 -m comment --comment "dnat name: podman id: web" -j ${chain}`;
  const input = ["*nat", "-N NETAVARK-HOSTPORT-DNAT", `-N ${chain}`, dnat("10.88.0.5"), jump, "COMMIT\n"].join("\n");
  const { address } = await node.startPod("web", { idle: true });
  await node.must(["iptables-restore", "--noflush"], { input });
  const start = `[[ -e /run/started ]] || { touch /run/started; iptables -t nat ${dnat(address)}; }`;
  node.shim("iptables-restore", `input=$(cat); [[ $input != *"-D "* ]] || ${start}; $real "$@" <<<"$input"`);

  await node.ledger("gc");
  const rules = (await node.rules()).split("\n").filter((line) => line.startsWith("-A NETAVARK"));
  expect([rules, node.events("remove-failed").length]).toEqual([[dnat(address), jump], 1]);
});
