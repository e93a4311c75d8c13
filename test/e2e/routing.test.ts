// Ports that routing decides, each held against real traffic.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";

const shell = (node, script) => node.must(["sh", "-ec", script]);

const TUNNEL = `ip tuntap add tailscale0 mode tun; ip address add 100.64.0.1/32 dev tailscale0; ip link set tailscale0 up
  ip route add default dev tailscale0 table 52; ip route add throw 192.0.2.0/24 table 52; ip rule add pref 5270 lookup 52`;
/** As on EKS: the pod's own traffic leaves by a second interface, and a mark keeps a hostPort's replies on the first. */
const SECOND_ENI = `ip link add eth1 up type veth peer name wire; ip link set wire up; ip route add default dev eth1 table 2
  ip rule add pref 1024 fwmark 0x80/0x80 lookup main; ip rule add pref 1536 from 10.42.0.2 lookup 2
  sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.uplink.rp_filter=2`;
const MARKS = `iptables -t mangle -A PREROUTING -i uplink -j CONNMARK --set-xmark 0x80/0x80
  iptables -t mangle -A PREROUTING -i cni0 -j CONNMARK --restore-mark --nfmask 0x80 --ctmask 0x80`;

async function withWeb(script) {
  const node = await useNode();
  await node.startPod("web", { ports: [80] });
  await shell(node, script);
  return node;
}

test.for([
  ["a tunnel that a rule of the uplink's passes by", `${TUNNEL}; ip rule add pref 100 iif uplink lookup main`],
  [
    "a tunnel that only the pod's port passes by",
    `${TUNNEL}; ip rule add pref 100 ipproto tcp dport 80 lookup main; ip rule add pref 101 iif lo lookup main`,
  ],
  ["a second interface, with replies marked", `${SECOND_ENI}; ${MARKS}`],
])("%s: the port is reached", async ([, script]) => {
  const node = await withWeb(script);
  const { findings, notes } = await node.json("doctor");
  expect([await node.answer(80), findings, notes]).toEqual(["web", [], []]);
});

test.for([
  ["10.42.0.2 is routed to tailscale0", TUNNEL],
  ["there is no route to 10.42.0.2 from uplink", "ip rule add iif uplink to 10.42.0.0/16 prohibit"],
  ["there is no route back to", "ip rule add from 10.42.0.2 iif cni0 blackhole"],
  ["there is no route", "iptables -t mangle -A PREROUTING -i cni0 -j MARK --set-mark 7; ip rule add fwmark 7 prohibit"],
])("blocked by routing: %s", async ([words, script]) => {
  const node = await withWeb(script);
  const { findings } = await node.json("doctor");
  expect([await node.isSilent(80), findings.map(({ code }) => code)]).toEqual([true, ["blocked"]]);
  expect(findings[0].evidence.at(-1)).toContain(`routing: ${words}`);
});

test("strict rp_filter is named, and its fix works", async () => {
  const node = await withWeb(`${SECOND_ENI}; ${MARKS}; sysctl -qw net.ipv4.conf.uplink.rp_filter=1`);
  const { findings } = await node.json("doctor");
  expect([await node.isSilent(80), findings.map(({ fix }) => fix)]).toEqual([
    true,
    ["sysctl -w net.ipv4.conf.uplink.rp_filter=2"],
  ]);
  await shell(node, findings[0].fix);
  expect([await node.answer(80), await node.findings()]).toEqual(["web", []]);
});

test("a reply that leaves by another link is no all-clear", async () => {
  const node = await withWeb(SECOND_ENI);
  const { notes } = await node.json("doctor");
  expect([await node.isSilent(80), notes.map(({ evidence }) => evidence.at(-1))]).toEqual([
    true,
    ["routing: the reply leaves by eth1, and not by uplink"],
  ]);
});

test("explain --from asks for the route back to that client", async () => {
  const node = await withWeb("ip route add unreachable 198.51.100.0/24");
  expect((await node.ledger("explain", "80", "--from", "198.51.100.7")).stdout).toMatch(
    /^80.tcp is dead for 198.51.100.7.*blocked at routing.*no route back to 198.51.100.7/s,
  );
});

test.for([
  ["the pod's gateway 10.42.0.1 is gone from cni0", "ip address delete 10.42.0.1/20 dev cni0"],
  ["the pod's gateway 10.42.0.1 is gone from cni0", "ip address flush dev cni0; ip address add 10.42.0.9/20 dev cni0"],
  ["the pod's gateway 10.42.0.1 is gone from cni0", "ip address flush dev cni0; ip route add default via 192.0.2.2"],
  [
    "docker0 has 10.42.0.200/24, which overlaps the pods' subnet",
    "ip link add docker0 up type bridge; ip address add 10.42.0.200/24 dev docker0",
  ],
])("%s, and the fix works: %#", async ([words, script]) => {
  const node = await withWeb(script);
  const { findings } = await node.json("doctor");
  expect([await node.isSilent(80), findings.map(({ code }) => code)]).toEqual([true, ["blocked"]]);
  expect(findings[0].evidence.at(-1)).toContain(words);
  await shell(node, /ip address [^"]*/.exec(findings[0].fix)[0]);
  await node.untilAnswers(80, "web");
  expect(await node.findings()).toEqual([]);
});

const dropping = (family, hook) =>
  `nft 'table ${family} wall { chain pass { type filter hook ${hook} priority 0; policy drop; }; }'`;

test.for([
  ["a bridge's forward chain", dropping("bridge", "forward"), "web"],
  ["a bridge's input chain", dropping("bridge", "input"), null],
  ["the ingress of another link", `ip link add eth9 type bridge; ${dropping("netdev", "ingress device eth9")}`, "web"],
  ["the ingress of the uplink", dropping("netdev", "ingress devices = { lo, uplink }"), null],
])("a drop in %s counts only if the packet meets it", async ([, script, answer]) => {
  const node = await withWeb(script);
  const { findings, notes } = await node.json("doctor");
  const answered = await node.answer(80, { timeout: answer ? 8000 : 300 });
  expect([answered, findings.map(({ code }) => code), notes]).toEqual([answer, answer ? [] : ["blocked"], []]);
});
