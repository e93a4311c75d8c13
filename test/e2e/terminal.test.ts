// What an operator types and sees at a terminal.

import { stripVTControlCharacters } from "node:util";
import { expect, test } from "vitest";
import manifest from "../../package.json";
import { useNode } from "../support/fixture.ts";

const LONG_NAME = "ingress-nginx-controller-7d9c8b6f5d";

const onTerminal = async (node, columns, command) =>
  (
    await node.run(["script", "--quiet", "--command", `stty cols ${columns}; ${node.binary} ${command}`, "/dev/null"], {
      env: { TERM: "xterm" },
    })
  ).stdout;

/** What stays on the screen. */
const linesOf = (text) => text.split("\r\n").map((line) => stripVTControlCharacters(line.split("\r").at(-1)));

async function blockedIngress() {
  const node = await useNode();
  await node.deadPod(`${LONG_NAME}-x7k2p`, { ports: [80, 443] });
  node.cache(await node.startPod(`${LONG_NAME}-m4q8z`, { ports: [80, 443], recorded: false }));
  return node;
}

test("the verdict, the cause and the fix come first, with the node, the version and the mode", async () => {
  const node = await blockedIngress();
  const { stdout } = await node.ledger("explain", "80");
  expect(stdout.split("\n\n").slice(0, 2)).toEqual([
    `80/tcp is dead  (test-node, ledger ${manifest.version}, enforce mode)`,
    expect.stringMatching(/^shadowed: 80.tcp is blocked by a dead pod, default.ingress.*x7k2p\n.* {2}fix: ledger gc$/s),
  ]);
  const verbose = (await node.ledger("explain", "80", "--verbose")).stdout;
  expect([stdout, verbose].map((text) => [/-j DNAT/.test(text), /held by nothing/.test(text)])).toEqual([
    [false, false],
    [true, true],
  ]);
});

test("text fits a terminal and loses no word, a command stays whole, and a pipe gets no folded line", async () => {
  const node = await blockedIngress();
  await node.leakedPod("leaked", { ports: [81] });
  await node.startPod("web", { ports: ["8080:80"] });
  await node.must(["iptables", "-P", "FORWARD", "DROP"]);
  const fix = "  fix: iptables-nft -A FORWARD -p tcp -m conntrack --ctstate DNAT --ctorigdstport 8080 -j ACCEPT";
  for (const command of ["doctor", "explain 80", "list", "log", "gc --dry-run", "--help", "explain --help"]) {
    const lines = linesOf(await onTerminal(node, 80, command));
    const { stdout, stderr } = await node.ledger(...command.split(" "));
    expect(
      lines.filter((line) => line.length > 80 && line !== fix && !line.startsWith("  ledger explain")),
      command,
    ).toEqual([]);
    expect(lines.join(" ").match(/\S+/g), command).toEqual(`${stdout} ${stderr}`.match(/\S+/g));
  }
  const narrow = linesOf(await onTerminal(node, 40, "doctor"));
  expect([narrow.includes(fix), narrow.some((line) => /"ledger gc --id \w+ --force"/.test(line))]).toEqual([
    true,
    true,
  ]);
  expect((await node.ledger("doctor")).stdout).toMatch(/^Not checked: .{90,}$/m);
});

test("slow work shows progress on a terminal, which is gone before the answer, and none in a pipe", async () => {
  const node = await blockedIngress();
  node.shim("iptables-save", 'sleep 1.6; exec $real "$@"');
  const text = await onTerminal(node, 80, "list");
  expect([text, linesOf(text)[0]]).toEqual([
    expect.stringMatching(/ledger: running \S+, \d+ s so far/),
    expect.stringMatching(/^POD /),
  ]);
  expect((await node.ledger("list")).stderr).toBe("");
});

test("explain takes an address with a port", async () => {
  const node = await useNode({ dualStack: true });
  const web = await node.startPod("web", { ports: [80, "192.0.2.3@81:80"] });
  const pathsOf = async (subject) =>
    (await node.json("explain", subject)).paths?.map(({ address, answer }) => `${address} ${answer}`);
  expect([
    await pathsOf("192.0.2.3:80"),
    await pathsOf("[2001:db8::1]:80/tcp"),
    await pathsOf("localhost:80"),
    await pathsOf("192.0.2.1:81"),
  ]).toEqual([["192.0.2.3 reaches"], ["2001:db8::1 reaches"], ["127.0.0.1 reaches"], ["192.0.2.1 does not"]]);
  expect((await node.json("explain", `${web.address}:80`)).owners).toMatchObject([{ id: web.id }]);
  expect(await node.ledger("explain", "198.51.100.1:80")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("not an address of this node"),
  });
});

test("log reads a snapshot as it reads the node", async () => {
  const node = await blockedIngress();
  await node.must([node.binary, "gc"]);
  await node.must([node.binary, "snapshot", "--output=/run/saved"]);
  for (const flags of [[], ["--event=remove"]]) {
    const { stdout } = await node.ledger("log", ...flags);
    expect([(await node.ledger("log", "--snapshot=/run/saved", ...flags)).stdout, stdout]).toEqual([
      stdout,
      expect.stringContaining("remove"),
    ]);
  }
});
