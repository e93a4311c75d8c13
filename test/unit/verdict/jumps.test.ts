// Which of netavark's jumps go.

import { expect, test } from "vitest";
import { parseListing } from "../../../src/netfilter/iptables/listing.ts";
import { emptyNetns } from "../../../src/netns/netns.ts";
import { idKey } from "../../../src/store/record.ts";
import { plan } from "../../../src/verdict/plan.ts";
import { textsIn } from "../../../src/verdict/removal.ts";
import { parseTable } from "../../../src/writers/netavark/iptables.ts";
import { surveyOf } from "../../support/evidence.ts";

const CHAIN = "NETAVARK-DN-1D8721804F16F";
const MATCH = "-p tcp -m tcp --dport 8080";
const jump = (id) =>
  `-A NETAVARK-HOSTPORT-DNAT ${MATCH} -m comment --comment "dnat name: podman id: ${id}" -j ${CHAIN}`;
const dnat = (host) => `-A ${CHAIN} ${MATCH} -j DNAT --to-destination 10.88.0.${host}:80`;

const running = (containerId, host) => ({
  ...emptyNetns(host),
  containerId,
  pids: [host],
  addresses: [{ address: `10.88.0.${host}`, prefixLength: 16, linkIndex: 2, assignedAt: 0 }],
});
const NEW = { namespaces: [running("new", 3)] };

test.for([
  ["with its dead rule", [jump("old"), dnat(2)], {}, [dnat(2), jump("old")]],
  ["where a successor has its own", [jump("old"), jump("new"), dnat(2), dnat(3)], NEW, [dnat(2), jump("old")]],
  ["by itself, where its rule went earlier", [jump("old"), jump("new"), dnat(3)], NEW, [jump("old")]],
  ["not while a successor has no other", [jump("old"), dnat(2), dnat(3)], NEW, [dnat(2)]],
  ["not while its ID runs at another address", [jump("new"), dnat(2), dnat(3)], NEW, [dnat(2)]],
  [
    "not while an unknown container may need it",
    [jump("a"), jump("b"), dnat(3)],
    { namespaces: [running(undefined, 3)] },
    [],
  ],
  ["not while it is held", [jump("old")], { holds: [idKey("old")] }, []],
  ["not while the namespaces cannot be read", [jump("old")], { failed: "namespaces" }, []],
])("a container's jump goes %s", ([, lines, node, gone]) => {
  const table = parseTable("iptables-nft", "ipv4", parseListing(lines.join("\n")));
  expect([...textsIn(plan(surveyOf({ tables: [table], ...node }), () => false, true))]).toEqual(gone);
});
