// Every form in which the real tools list rules gives the answer of a clean dump.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { FIXTURES } from "../support/paths.ts";
import { chainOf } from "../support/pods.ts";
import { runOn } from "../support/saved.ts";

const LISTINGS = ["-L", "-L -n", "-nvL", "-L -v --line-numbers", "-L -n --line-numbers", "-nvxL", "-S", "-S -v"];

const listed = (node, command) => node.must(["sh", "-c", `exec 2>&1; ${command}`]);
const inReport = (command, text) =>
  `It is dead since the upgrade:\n\n\`\`\`\nroot@node:~# ${command}\n${text}root@node:~#\n\`\`\`\nAny idea?`.replaceAll(
    "\n",
    "\r\n>   ",
  );

async function answerTo(text, port) {
  const {
    paths = [],
    ports = [],
    problems,
  } = JSON.parse((await runOn(text, "explain", port, "--json", "--rules")).stdout);
  return {
    problems,
    paths: paths.map(({ address, outcome, to }) => [address, outcome, to]),
    rules: ports.flatMap(({ rules }) => rules.map(({ wins, forward }) => [wins, forward])),
  };
}

async function expectAlike(node, dump, commands, ports) {
  const clean = await listed(node, dump);
  for (const port of ports) {
    const expected = await answerTo(clean, port);
    expect([expected.problems, expected.rules.length > 0], port).toEqual([[], true]);
    for (const command of commands) {
      const text = await listed(node, command);
      for (const each of [text, inReport(command, text)])
        expect(await answerTo(each, port), `${command}, ${port}`).toEqual(expected);
    }
  }
}

test.for([undefined, "bullseye", "sid"])("portmap's rules in iptables, with the tools of %s", async (suite) => {
  const node = await useNode({ suite, dualStack: true, bridge: { ipMasq: true } });
  const options = { idle: true, recorded: false };
  await node.startPod("old", { ports: [80, 443, "123/udp", "192.0.2.3@8080"], ...options });
  await node.startPod("new", { ports: [80, "123/udp", "54/udp", 8080], ...options });
  const ports = ["80", "123/udp", "8080"];
  for (const program of ["iptables", "ip6tables"])
    await expectAlike(
      node,
      `${program}-save`,
      LISTINGS.map((flags) => `${program} -t nat ${flags}`),
      ports,
    );
  // Older versions of nft do not print the target of an IPv6 DNAT, or any target.
  if (suite !== "bullseye")
    await expectAlike(
      node,
      suite ? "iptables-save; ip6tables-save" : "iptables-save",
      [suite ? "nft list ruleset" : "nft -a list table ip nat"],
      ports,
    );
});

test.for([
  ["netavark-1.17.2-iptables-dual.rules", "8080"],
  ["crio-1.35.6-iptables.rules", "8080"],
])("the rules of %s", async ([file, port]) => {
  const node = await useNode();
  await node.must(["iptables-restore"], { input: readFileSync(join(FIXTURES, "rules", file)) });
  await expectAlike(
    node,
    "iptables-save -t nat",
    LISTINGS.map((flags) => `iptables -t nat ${flags}`),
    [port],
  );
});

test.for([
  ["portmap-1.9.1.nft", ["80", "8443"]],
  ["portmap-1.6.2.nft", ["80"]],
  ["crio-1.35.6-nftables-dual-hostip-live.nft", ["8080", "7000"]],
  ["netavark-1.17.2-nftables-dual.nft", ["8080", "7001/udp"]],
])("the table of %s, in nft's text", async ([file, ports]) => {
  const node = await useNode({ suite: "sid" });
  node.write("/run/rules", readFileSync(join(FIXTURES, "rules", file)));
  await node.must(["nft", "-f", "/run/rules"]);
  await expectAlike(
    node,
    "nft -j list ruleset",
    ["nft list ruleset", "nft -a list ruleset", "nft -s list ruleset"],
    ports,
  );
});

test.for([
  [{}, ["iptables-save", "iptables -t nat -S", "iptables -t nat -L", "iptables -t nat -nvL", "nft list ruleset"]],
  [{ suite: "sid", portmap: { backend: "nftables" } }, ["nft list ruleset"]],
])(
  "a listing that a terminal has wrapped or cut never shows the second pod as the first: %#",
  async ([options, commands]) => {
    const node = await useNode(options);
    await node.startPod("old", { ports: [80], idle: true, recorded: false });
    const second = await node.startPod("new", { ports: [80], idle: true, recorded: false });
    for (const command of commands) {
      const text = await listed(node, command);
      for (let width = 30; width < 200; width += 7) {
        const long = new RegExp(`(.{${width}})(.+)`, "g");
        for (const damaged of [text.replace(long, "$1\n$2"), text.replace(long, "$1")]) {
          const { ports = [], claims = [] } = JSON.parse(
            (await runOn(damaged, "explain", "80", "--json", "--rules")).stdout,
          );
          const winners = ports.flatMap(({ rules }) =>
            rules.filter(({ wins }) => wins).map(({ forward }) => forward.address),
          );
          const first = claims.find(({ isOrdered }) => isOrdered);
          expect([...winners, first?.chain, first?.id], damaged).not.toContainEqual(
            expect.toBeOneOf([second.address, chainOf(second), second.id]),
          );
        }
      }
    }
  },
);

test("nft's JSON of iptables' rules, and a dump that warns of legacy tables, ask for what is not shown", async () => {
  const node = await useNode();
  await node.startPod("web", { ports: [80], idle: true });
  expect((await answerTo(await listed(node, "nft -j list ruleset 2>/dev/null"), "80")).problems).toEqual([
    expect.stringContaining("iptables-save"),
  ]);
  await node.must([
    "iptables-legacy",
    "-t",
    "nat",
    "-A",
    "PREROUTING",
    "-p",
    "tcp",
    "--dport",
    "80",
    "-j",
    "DNAT",
    "--to",
    "10.42.0.9",
  ]);
  const text = await listed(node, "iptables-save");
  expect([(await answerTo(text, "80")).rules[0][0], (await runOn(text, "explain", "80", "--rules")).stdout]).toEqual([
    null,
    expect.stringContaining("iptables-legacy-save"),
  ]);
});
