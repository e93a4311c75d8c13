// UDP flows, which outlive the rule that sent them on their way.

import { describe, expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { absentPods, litter } from "../support/litter.ts";
import { DATA_DIR } from "../support/node.ts";
import { conflistWith } from "../support/pods.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const SENDER = { sourcePort: 40_000 };

test("a pinned flow is found among a thousand dead ports, with no conntrack program", async () => {
  const node = await useNode();
  await node.hide("/usr/sbin/conntrack");
  await node.startPod("first", { ports: [79], idle: true });
  const ports = Array.from({ length: 1000 }, (_, index) => 10_000 + index);
  await litter(node, [{ ...absentPods(1)[0], protocol: "udp", ports, address: "10.42.0.99" }]);
  const successor = await node.startPod("new", { ports: ["10999:53/udp"], recorded: false });
  expect(await node.isSilent("10999/udp", SENDER)).toBe(true);

  expect(await node.cni("ADD", successor, { only: ["ledger"] })).toBe("");
  expect([await node.answer("10999/udp", SENDER), await node.findings()]).toEqual(["new", []]);
});

test("a flush that was cut short is finished by the next DEL, even on a quiet node", async () => {
  const node = await useNode();
  const bystander = await node.startPod("bystander", { idle: true });
  const old = await node.startPod("old", { ports: ["53/udp"], idle: true });
  await node.startPod("new", { ports: ["53/udp"] });
  await node.must([node.binary, "gc"]);
  await node.kill(old);
  expect(await node.isSilent("53/udp", SENDER)).toBe(true);

  const unshim = node.shim(
    "iptables-restore",
    'input=$(cat); $real "$@" <<<"$input" || exit; [[ $input != *-X* ]] || kill -9 $PPID',
  );
  await node.ledger("gc");
  unshim();
  const notes = node.list(`${DATA_DIR}/pending`).map((name) => `${DATA_DIR}/pending/${name}`);
  const isFlush = (path) => JSON.parse(node.read(path)).which;
  for (const path of [...notes.filter((path) => !isFlush(path)), node.recordFileOf(old)]) node.remove(path);
  expect([await node.hasRules(old), await node.isSilent("53/udp", SENDER)]).toEqual([false, true]);

  await node.cni("DEL", bystander);
  expect([await node.answer("53/udp", SENDER), node.list(`${DATA_DIR}/pending`)]).toEqual(["new", []]);
});

test("a flow in a conntrack zone is moved, and a TCP connection to the same target is not", async () => {
  const node = await useNode();
  await node.must(["iptables", "-t", "raw", "-A", "PREROUTING", "-j", "CT", "--zone", "7"]);
  await node.deadPod("old", { ports: [53, "53/udp"] });
  await node.startPod("new", { ports: ["53/udp"], recorded: false });
  expect([await node.isSilent("53/udp", SENDER), await node.isSilent(53)]).toEqual([true, true]);

  await node.must([node.binary, "gc"]);
  expect(await node.must(["conntrack", "-L", "-p", "tcp"])).toContain("dport=53");
  expect(await node.answer("53/udp", SENDER)).toBe("new");
});

test.for(["the successor's ADD", "an ordinary DEL", "gc, once the rule has gone"])(
  "an SCTP association is moved by %s",
  async (trigger) => {
    const node = await useNode();
    const old = await node.startPod("old", { ports: ["3868/sctp"], idle: true });
    const bystander = await node.startPod("other", { idle: true });
    // The kernel may lack SCTP sockets, so the associations are written as a peer's packets would leave them.
    for (const [port, { address }] of [old, bystander].entries()) {
      const original = ["-s", "192.0.2.2", "-d", "192.0.2.1", "--sport", `${5000 + port}`, "--dport", "3868"];
      const reply = [
        "-r",
        address,
        "-q",
        "192.0.2.2",
        "--reply-port-src",
        "3868",
        "--reply-port-dst",
        `${5000 + port}`,
      ];
      await node.must([
        "conntrack",
        "-I",
        "-p",
        "sctp",
        "-t",
        "300",
        "--state",
        "ESTABLISHED",
        "--orig-vtag",
        "1",
        "--reply-vtag",
        "2",
        ...original,
        ...reply,
      ]);
    }

    if (trigger === "the successor's ADD")
      await node.kill(old).then(() => node.startPod("new", { ports: ["3868/sctp"], idle: true }));
    else await node.cni("DEL", old, { skip: trigger === "an ordinary DEL" ? [] : ["ledger"] });
    if (trigger.startsWith("gc")) await node.kill(old).then(() => node.must([node.binary, "gc"]));
    expect((await node.must(["conntrack", "-L", "-p", "sctp"])).match(/src=10\.\S+/g)).toEqual([
      `src=${bystander.address}`,
    ]);
  },
);

describe("a flow to a live port that goes elsewhere than the rules lead is found and freed,", () => {
  /** The sender's packet comes while a firewall's reload has taken the rules. */
  async function sendDuringReload(node, sender, tool = "iptables") {
    const reload = `${tool} -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT; ${tool}-save -t nat >/run/saved; ${tool} -t nat -F`;
    await node.must(["sh", "-ec", reload]);
    await node.isSilent("53/udp", sender);
    await node.must([`${tool}-restore`, "/run/saved"]);
  }

  test.for([
    ["by gc, without a translation", ["gc"], "iptables", NODE_ADDRESS.ipv4],
    ["by watch, in IPv6", ["watch", "--once"], "ip6tables", NODE_ADDRESS.ipv6],
  ])("%s", async ([, command, tool, host]) => {
    const node = await useNode({ dualStack: true });
    await node.startPod("dns", { ports: ["53/udp"] });
    const sender = { ...SENDER, host };
    await sendDuringReload(node, sender, tool);
    await node.must([node.binary, "watch", "--once", "--mode=report"]);
    expect([await node.isSilent("53/udp", sender), await node.findings()]).toEqual([true, ["pinned-flow"]]);
    await node.must([node.binary, ...command]);
    expect([await node.answer("53/udp", sender), await node.findings(), node.events("flush").length]).toEqual([
      "dns",
      [],
      1,
    ]);
  });

  test("under an IPAM that has no range", async () => {
    const node = await useNode({ installed: false });
    function useAddress(address) {
      const ipam = { type: "static", addresses: [{ address, gateway: "10.42.0.1" }], routes: [{ dst: "0.0.0.0/0" }] };
      node.setConflist(conflistWith({ installed: false, bridge: { ipam } }));
    }
    useAddress("10.42.0.50/24");
    const old = await node.startPod("old", { ports: ["53/udp"] });
    useAddress("10.42.0.51/24");
    await node.startPod("new", { ports: ["53/udp"] });
    expect(await node.answer("53/udp", SENDER)).toBe("old");
    await node.cni("DEL", old);
    await node.kill(old);
    expect([await node.isSilent("53/udp", SENDER), await node.findings()]).toEqual([
      true,
      ["pinned-flow", "not-in-chain"],
    ]);
    await node.must([node.binary, "gc"]);
    expect(await node.answer("53/udp", SENDER)).toBe("new");
  });

  test("and the other flows on that port number stay", async () => {
    const node = await useNode({ portmap: { conditionsV4: ["!", "-s", "192.0.2.9"] } });
    const { address } = await node.startPod("dns", { ports: ["53/udp"] });
    await node.must("iptables -t nat -I PREROUTING -d 192.0.2.3 -p udp --dport 53 -j DNAT --to 10.9.9.9".split(" "));
    const flows = {
      "of SCTP": ["sctp", "192.0.2.2", "192.0.2.1", "192.0.2.1"],
      "to the pod": ["udp", "192.0.2.4", "192.0.2.1", address],
      "to another host": ["udp", address, "192.0.2.2", "192.0.2.2"],
      "to a Service that takes the port at one address": ["udp", "192.0.2.5", "192.0.2.3", "10.9.9.8"],
      "of a sender that the pod's rule leaves out": ["udp", "192.0.2.9", "192.0.2.1", "192.0.2.1"],
      stale: ["udp", "192.0.2.6", "192.0.2.1", "192.0.2.1"],
    };
    for (const [protocol, from, to, went] of Object.values(flows)) {
      const state = protocol === "sctp" ? "--state ESTABLISHED --orig-vtag 1 --reply-vtag 2 " : "";
      const reply = `-r ${went} -q ${from} --reply-port-src 53 --reply-port-dst 40000`;
      await node.must(
        `conntrack -I -p ${protocol} ${state}-t 300 -s ${from} -d ${to} --sport 40000 --dport 53 ${reply}`.split(" "),
      );
    }
    const { flushed } = await node.json("gc");
    const left = await node.must(["conntrack", "-L"]);
    const gone = Object.keys(flows).filter(
      (name) => !left.includes(`src=${flows[name][1]} dst=${flows[name][2]} sport=40000`),
    );
    expect([gone, flushed.length, await node.findings()]).toEqual([["stale"], 1, ["intercepted"]]);
  });
});
