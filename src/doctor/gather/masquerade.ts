import { MASQ_CHAIN } from "../../cni/rule-names.ts";
import { withRawRules } from "../../netfilter/nf-tables.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import type { Sources } from "../snapshot.ts";

/** iptables 1.8.7 prints a later one's rule without its mark, and a restore of that makes it so. Only the kernel can tell which. */
export function findBareMasquerades({ facts }: Survey): Sources["bareMasquerades"] {
  return facts.evidence.rules.tables.flatMap(({ backend, family, shared }) =>
    (shared[MASQ_CHAIN] ?? []).flatMap((line, index) => {
      if (line !== `-A ${MASQ_CHAIN} -j MASQUERADE`) return [];
      const raw =
        backend === "iptables-nft"
          ? withRawRules({ family, name: "nat" }, (rulesIn) => rulesIn(MASQ_CHAIN)[index])
          : undefined;
      return raw?.includes("meta\0") ? [] : { backend, family, position: index + 1 };
    }),
  );
}
