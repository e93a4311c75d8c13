import { expect, test } from "vitest";
import { lineReader, listingReader } from "../../../src/netfilter/iptables/listing.ts";

const SAVED = `*nat
:PREROUTING ACCEPT [0:0]
:KUBE-SEP-1 - [0:0]
:CNI-DN-1 - [0:0]
-A PREROUTING -j KUBE-SERVICES
-A KUBE-SEP-1 -m comment --comment "first line
-A CNI-DN-1 -j DROP" -j KUBE-MARK-MASQ
-A KUBE-SEP-1 -p tcp -j DNAT --to-destination 10.60.0.1:80
-A CUSTOM -j CNI-DN-1
-A CNI-DN-1 -p tcp -m tcp --dport 80 -j DNAT --to-destination 10.42.0.2:80
COMMIT
`;

test("a listing keeps the plugins' chains and the ways into them, wherever its text is cut into pieces", () => {
  for (let at = 0; at <= SAVED.length; at++) {
    const { listing, take } = listingReader();
    const reader = lineReader(take);
    for (const piece of [SAVED.slice(0, at), SAVED.slice(at)]) reader.read(piece);
    expect(Object.fromEntries(listing)).toEqual({
      PREROUTING: ["-A PREROUTING -j KUBE-SERVICES"],
      CUSTOM: ["-A CUSTOM -j CNI-DN-1"],
      "CNI-DN-1": ["-A CNI-DN-1 -p tcp -m tcp --dport 80 -j DNAT --to-destination 10.42.0.2:80"],
    });
  }
});
