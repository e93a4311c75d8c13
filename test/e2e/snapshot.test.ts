// A saved node gives the answers of the live one, to somebody who has nothing but the file.

import { readFileSync, statSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { startFakeApi } from "../support/fake-api.ts";
import { useNode } from "../support/fixture.ts";
import { CONFLIST } from "../support/node.ts";
import { conflistWith } from "../support/pods.ts";
import { nodeOf } from "../support/service-shapes.ts";
import { addServices, hookServices, objectsFor } from "../support/services.ts";
import { isSoak } from "../support/sizes.ts";

const FILE = "/run/node.json.gz";
const shell = (node, script) => node.must(["sh", "-ec", script]);

/** As nobody, in an empty network namespace, with no program on the path. */
async function savedOf(node, ...flags) {
  await node.must([node.binary, "snapshot", "--output", FILE, ...flags]);
  expect(statSync(node.path(FILE)).mode & 0o777).toBe(0o600);
  await shell(node, `chmod 644 ${FILE}; chmod 755 /run; touch /run/ledger; mount --bind ${node.binary} /run/ledger`);
  const nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "PATH=/nowhere"];
  return (...args) => node.run(["unshare", "--net", ...nobody, "/run/ledger", ...args, "--snapshot", FILE]);
}

async function expectAlike(node, away, commands, liveFlags = []) {
  for (const command of commands) {
    const args = [...command.split(" "), "--json"];
    const here = await node.ledger(...args, ...liveFlags);
    const there = await away(...args);
    expect([there.status, JSON.parse(there.stdout)], command).toEqual([here.status, JSON.parse(here.stdout)]);
  }
}

test.for([
  ["a bridge under iptables-nft", {}, true],
  [
    "routed pods under iptables-legacy, with the pkg binary",
    { iptables: "legacy", binary: "pkg", bridge: { type: "ptp" } },
    isSoak,
  ],
  ["portmap's nftables backend", { suite: "sid", portmap: { backend: "nftables" } }, isSoak],
])("doctor, list and explain answer alike from a snapshot of %s", async ([, options, asksAll]) => {
  const node = await useNode({ dualStack: true, ...options });
  const old = await node.startPod("old", { ports: [80], idle: true });
  const web = await node.startPod("web", { ports: [80, "8080:81"] });
  const app = await node.startPod("app", { ports: ["53/udp", "192.0.2.3@443", "9090:80"] });
  node.cache(web);
  await node.leakedPod("leaked", { ports: [7000] });
  await node.kill(old);
  await shell(
    node,
    `ip route add default via 192.0.2.2; ip route add unreachable 198.51.100.0/24; ip route add 10.8.0.0/16 via 192.0.2.2
     ip rule add fwmark 7 prohibit; iptables -t mangle -A PREROUTING -p udp --dport 53 -j MARK --set-mark 7
     iptables -t nat -A PREROUTING -p tcp --dport 2222 -j DNAT --to 10.8.1.1:22
     nft 'table inet wall { set banned { type ipv4_addr; elements = { 203.0.113.9 }; }
       chain pass { type filter hook forward priority 10; tcp dport 81 ip saddr @banned drop; }; }'`,
  );
  expect(await node.answer(9090)).toBe("app");
  const away = await savedOf(node);
  await expectAlike(node, away, ["doctor", "list", "explain 80", "explain 8080 --from 203.0.113.9"]);
  if (asksAll) {
    const clients = ["203.0.113.77", "198.51.100.7", "10.8.3.3", "127.0.0.1", "192.0.2.1", app.address];
    await expectAlike(node, away, [
      ...["53/udp", "443", "9090", "2222", "7000", "1234", "old", web.address].map((what) => `explain ${what}`),
      ...clients.map((client) => `explain 8080 --from ${client}`),
    ]);
  }
  const here = await node.ledger("doctor");
  const there = await away("doctor");
  expect([there.stdout, here.stdout]).toEqual([here.stdout, expect.stringContaining("shadowed")]);
  expect(there.stderr).toMatch(/^ledger: this is the node test-node at \S+, as ledger \S+ saved it\n$/);
});

test("a snapshot has the comparison with the Services, and nothing of the credentials", async () => {
  const node = await useNode();
  const api = await startFakeApi(node, { node: nodeOf("test-node", ["10.42.0.0/20"]), ...objectsFor(5, 10) });
  await addServices(node, 5, 10).then(() => hookServices(node));
  const flag = `--kubeconfig=${api.kubeconfig}`;
  const away = await savedOf(node, flag);
  await expectAlike(node, away, ["doctor", "explain service-2", "explain 10.96.0.3"], [flag]);
  expect(JSON.parse((await away("doctor", "--json")).stdout).servicesChecked).toBe(5);
  expect(gunzipSync(readFileSync(node.path(FILE))).toString()).not.toMatch(/token|BEGIN|workload-7d9c/i);
});

test("no secret of a conflist, a result file, a broken file or the journal gets into a snapshot", async () => {
  const secrets = {
    token: "hunter2",
    kubernetes: { k8s_auth_token: "hunter2" },
  };
  const node = await useNode({ bridge: { token: "hunter2" }, portmap: secrets, ledger: { pasword: "hunter2" } });
  const old = await node.deadPod("old", { ports: [80] });
  const web = await node.startPod("web", { ports: [81] });
  for (const pod of [old, web]) node.cache(pod, { result: { ...pod.result, note: "hunter2" } });
  await node.must([node.binary, "gc", "--all", "--grace-seconds=0"]);
  expect(node.events("remove").some(({ files }) => files?.[0]?.text.includes("hunter2"))).toBe(true);
  const multus = { name: "multus", type: "multus", delegates: [conflistWith({ name: "inner", bridge: secrets })] };
  node.write("/etc/cni/net.d/20-multus.conf", JSON.stringify(multus));
  node.write("/etc/cni/net.d/30-broken.conflist", '{"name": "broken", "token": hunter2}');
  node.write("/var/lib/cni/ledger/records/00000000000000000000000000000000-0de808c1.json", "hunter2");

  const saved = await node.must([node.binary, "snapshot"]);
  const base64 = Buffer.from(JSON.stringify(node.conflist)).toString("base64").slice(0, 40);
  expect([saved.includes("hunter2"), saved.includes(base64), saved.includes(CONFLIST)]).toEqual([false, false, true]);
  const away = await savedOf(node);
  const findings = (result) => JSON.parse(result.stdout).findings;
  const here = findings(await node.ledger("doctor", "--json"));
  expect([findings(await away("doctor", "--json")), here[0].message]).toEqual([
    here,
    expect.stringContaining('"pasword"'),
  ]);
});

test("what could not be read stays unchecked in the snapshot", async () => {
  const node = await useNode();
  await node.startPod("web", { ports: [80] });
  await shell(node, "nft 'table inet wall { chain pass { type filter hook forward priority 10; drop; }; }'");
  await node.hide("/usr/sbin/nft");
  await node.breakDirectory("/var/lib/cni/results");
  const away = await savedOf(node);
  await expectAlike(node, away, ["doctor", "list"]);
  expect(JSON.parse((await away("doctor", "--json")).stdout).unchecked).toEqual([
    expect.stringContaining("the result cache"),
    expect.stringContaining("wall pass: it cannot be listed"),
  ]);
});

test.for([
  ["iptables-save -c; ip6tables-save", {}],
  ["iptables-save", { iptables: "legacy" }],
  ["nft -j list ruleset", { suite: "sid", portmap: { backend: "nftables" } }],
])("explain follows a packet through what `%s` prints", async ([dump, options]) => {
  const node = await useNode(options);
  const old = await node.startPod("old", { ports: [80], idle: true });
  await node.startPod("web", { ports: [80] });
  const explain = (port) => shell(node, `(${dump}) | ${node.binary} explain ${port} --rules -`);
  const text = await explain(80);
  expect(text).toContain(`is sent on to ${old.address}:80, but ledger cannot tell`);
  expect(text).toMatch(/1\. +wins +80.tcp -> 10.42.0.2:80 .* unsure.*\n +2\. +loses +80.tcp -> 10.42.0.3:80 /);
  expect(await explain(81)).toMatch(/^81.tcp meets no DNAT rule, but .* may show one/);
  await shell(
    node,
    options.suite
      ? "nft 'table inet wall { chain pass { type filter hook forward priority 0; policy drop; }; }'"
      : "iptables -P FORWARD DROP",
  );
  expect(await explain(80)).toMatch(/^80.tcp is blocked at \S+ (filter FORWARD|inet wall pass)/);
});
