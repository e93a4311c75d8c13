import { expect, test } from "vitest";
import { instanceFingerprint } from "../../../src/cni/rule-names.ts";
import { listingOf, parseTable } from "../../../src/writers/portmap/nftables.ts";
import { planForEmptyNode } from "../../support/evidence.ts";

const listing = (...nftables) => listingOf(nftables);
const match = (op, field, right) => ({ match: { op, left: { payload: { protocol: "ip", field } }, right } });

test("portmap 1.6.0's input hook counts as a way in", () => {
  const entry = (hook) => [
    { chain: { name: hook, hook } },
    { rule: { chain: hook, handle: 1, expr: [{ jump: { target: "hostports" } }] } },
  ];
  expect(parseTable("ipv4", listing(...entry("input"), ...entry("output"))).missingSharedRules).toEqual([]);
  expect(parseTable("ipv4", listing(...entry("output"))).missingSharedRules).toEqual([
    "the prerouting hook does not lead to hostports",
  ]);
});

test("an ipMasq comment that cuts the ID short is tied to its owner by the hash", () => {
  const network = "k8s-pod-network";
  const id = "0123456789abcdef".repeat(4);
  const comment = `${instanceFingerprint(network, id, "eth0")}, net: ${network}, if: eth0, id: ${id}`.slice(0, 128);
  const expr = [
    match("==", "saddr", "10.0.0.2"),
    match("!=", "daddr", { prefix: { addr: "10.0.0.0", len: 24 } }),
    { masquerade: null },
  ];
  const table = parseTable("ipv4", undefined, listing({ rule: { chain: "masq_checks", handle: 1, comment, expr } }));

  expect(
    planForEmptyNode(table, { leases: [{ network, id, ifname: "eth0", address: "10.0.0.2", writtenMs: 0 }] }),
  ).toMatchObject([{ id, network }]);
  expect(planForEmptyNode(table)).toMatchObject([{ id: id.slice(0, 57), network }]);
});
