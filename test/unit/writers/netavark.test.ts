import { expect, test } from "vitest";
import { describeForward } from "../../../src/cni/ports.ts";
import { parseListing } from "../../../src/netfilter/iptables/listing.ts";
import { parseTable } from "../../../src/writers/netavark/iptables.ts";
import { parseTables } from "../../../src/writers/netavark/nftables.ts";
import { reachableForwards } from "../../../src/writers/rules.ts";
import { writerOf } from "../../../src/writers/writers.ts";
import { fixture } from "../../support/saved.ts";

const natOf = (name) => /^\*nat\n(.*?)^COMMIT/ms.exec(fixture(`rules/netavark-1.17.2-iptables-dual.${name}`))[1];
const tableOf = (family, text) =>
  parseTable("iptables-nft", family, parseListing(text.replace(/^:(\S+) .*/gm, "-N $1")));
const forwardsIn = ({ groups }) => reachableForwards(groups).map(describeForward);

test.for([
  ["ipv4", "rules", ["10.88.0.5", "10.89.7.2", "10.89.7.2", "10.89.7.3", "10.89.7.3"]],
  ["ipv6", "rules6", ["fd00:7::2", "fd00:7::3"]],
])("each %s DNAT rule of netavark 1.17 is a group of its target", ([family, name, targets]) => {
  const table = tableOf(family, natOf(name));
  expect(table).toMatchObject({ foreign: [], missingSharedRules: [] });
  expect(table.groups.map(({ target }) => target)).toEqual(targets);
});

test("a range forwards each of its ports, and one whose ends do not fit is not understood", () => {
  const { groups } = tableOf("ipv4", natOf("rules"));
  expect(groups[2].rules.map(({ forward }) => [forward.hostIP, forward.hostPort, forward.containerPort])).toEqual(
    [0, 1, 2].map((offset) => ["192.0.2.1", 7000 + offset, 9000 + offset]),
  );
  const odd = tableOf("ipv4", natOf("rules").replace("10.89.7.2:9000-9002", "10.89.7.2:9000-9005"));
  expect([odd.groups.length, odd.foreign]).toEqual([4, [expect.stringContaining("9000-9005")]]);
});

test("in nftables, a DNAT rule is understood with the mark of 2.1, and with no other statement", () => {
  const chain = "nv_2f259bab_10_88_0_0_nm16_dnat";
  const port = { match: { op: "==", left: { payload: { protocol: "tcp", field: "dport" } }, right: 8080 } };
  const dnat = { dnat: { family: "ip", addr: "10.88.0.5", port: 80 } };
  const read = (...between) =>
    parseTables([
      { rule: { chain: "NETAVARK-HOSTPORT-DNAT", handle: 1, expr: [port, { jump: { target: chain } }] } },
      { rule: { chain, handle: 2, expr: [port, ...between, dnat] } },
    ])[0];
  const mark = { mangle: { key: { ct: { key: "mark" } }, value: { "|": [{ meta: { key: "mark" } }, 0x1000] } } };
  expect(forwardsIn(read())).toHaveLength(1);
  expect(forwardsIn(read(mark))).toEqual(forwardsIn(read()));
  expect(read({ log: null })).toMatchObject({ groups: [], foreign: [expect.stringContaining("log")] });
});

test.for([
  [["--config", "/run/containers/networks", "teardown", "/run/netns/netns-1"], true],
  [["firewall-reload"], true],
  [["firewalld-reload"], false],
  [["dhcp-proxy", "-a", "30"], false],
])("netavark %j is at work on its rules: %s", ([args, isAtWork]) => {
  expect(writerOf({ writer: "netavark" }).isAtWork({ commands: [{ program: "netavark", args }] })).toBe(isAtWork);
});
