// The cure test. For each kind of finding: cause it, apply the fixes of one report, and see it gone and traffic pass.

import { expect, test } from "vitest";
import { FINDINGS } from "../../src/doctor/findings.ts";
import { FAULTS, recreateWeb } from "../support/faults.ts";
import { useNode } from "../support/fixture.ts";
import { eventually } from "../support/processes.ts";

const CASES = Object.entries(FAULTS).flatMap(([code, faults]) => faults.map((fault) => ({ code, ...fault })));

test("every kind of finding has a case", () => expect(Object.keys(FAULTS)).toEqual(Object.keys(FINDINGS)));

test.for(CASES)("$code is cured: $name", async ({ code, options, host, isDead, lasts, cause, follow, verify }) => {
  const node = await useNode(options);
  await node.must(["ln", "-s", node.binary, "/run/shims/ledger"]);
  Object.assign(node, { web: await node.startPod("web", { ports: [80] }), flags: [] });
  const caused = await cause(node);
  if (isDead) expect(await node.isSilent(80, { host })).toBe(true);

  const { findings } = await node.json("doctor", ...node.flags);
  const finding = findings.find((each) => each.code === code);
  expect(finding?.commands.length > 0 ? "commands" : finding && "advice", JSON.stringify(findings)).toBe(
    follow ? "advice" : "commands",
  );
  if (follow) await follow(node, finding, caused);
  for (const { commands } of follow ? [] : new Map(findings.map((each) => [each.fix, each])).values())
    for (const command of commands) await node.must([...command, ...(command[0] === "ledger" ? node.flags : [])]);

  await eventually("the finding is gone", async () => !(await node.findings(...node.flags)).includes(code), 20);
  expect(await node.answer(80, { host })).toBe("web");
  await verify?.(node);
  if (!lasts) return;
  await recreateWeb(node);
  expect([await node.answer(80), await node.findings()]).toEqual(["web", []]);
});

test("a shell runs the fix as the commands say, whatever a link is called", async () => {
  const node = await useNode();
  await node.startPod("web", { ports: [80] });
  const name = "a;b'$(c)";
  await node.must(["ip", "link", "set", "uplink", "down"]);
  await node.must(["ip", "link", "set", "uplink", "name", name, "up"]);
  await node.must(["sysctl", "-w", `net.ipv4.conf.${name}.forwarding=0`]);
  const [{ fix, commands }] = (await node.json("doctor")).findings;
  expect(commands).toEqual([["sysctl", "-w", `net.ipv4.conf.${name}.forwarding=1`]]);
  await node.must(["sh", "-ec", fix]);
  expect(await node.answer(80)).toBe("web");
});

test("a forced gc is never a command for a pod that may be alive", async () => {
  const node = await useNode();
  const web = await node.leakedPod("web", { ports: [80] });
  await node.ledger("gc", "--force", "--id", web.id);
  await node.must([node.binary, "undo", web.id]);
  expect((await node.json("doctor")).findings).toMatchObject([{ code: "held", commands: [] }]);
});

test("the fix for IPv6 forwarding keeps the node listening to router advertisements", async () => {
  const node = await useNode({ dualStack: true });
  await node.startPod("web", { ports: [80] });
  await node.must(["sysctl", "-w", "net.ipv6.conf.all.forwarding=0"]);
  expect((await node.json("doctor")).findings.map(({ fix }) => fix)).toEqual([
    "sysctl -w net.ipv6.conf.uplink.accept_ra=2; sysctl -w net.ipv6.conf.all.forwarding=1",
  ]);
});

test("at ::1 the advice names no sysctl, since none opens the port", async () => {
  const node = await useNode({ dualStack: true });
  await node.startPod("web", { ports: ["::1@80"] });
  expect((await node.json("doctor")).findings).toMatchObject([
    { code: "blocked", fix: "use 127.0.0.1 in place of ::1", commands: [] },
  ]);
});
