// UDP flows, which outlive the rule that sent them on their way.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { absentPods, litter } from "../support/litter.ts";
import { DATA_DIR } from "../support/node.ts";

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
