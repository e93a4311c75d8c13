import { type Family, familyOf } from "../../../cni/address.ts";
import { instanceFingerprint } from "../../../cni/rule-names.ts";
import { isName } from "../../../cni/schema.ts";
import { lackingHooks } from "../../nft-shapes.ts";
import type { RuleGroup, Table } from "../../rules.ts";
import type { Listing } from "./listing.ts";
import { DNAT_CHAINS, MASQUERADE_CHAIN } from "./shapes.ts";

/** One family's view of portmap's table and of ipMasq's, which holds both families. */
export function parseTable(family: Family, hostports?: Listing, masquerade?: Listing): Table {
  const ref = { writer: "portmap", backend: "nftables", family } as const;
  const chains = [...(hostports?.rules ?? []), ...(masquerade?.rules ?? [])];
  // A comment names the container but not its network, so each address is a group: each can be another attachment.
  const groups = new Map<string, RuleGroup>();
  for (const [chain, rules] of chains) {
    for (const [index, { shape, comment = "" }] of rules.entries()) {
      const owner = shape && familyOf(shape.address) === family && ownerIn(chain, comment);
      if (!shape || !owner) continue;
      const key = `${comment} ${shape.address}`;
      const group = groups.get(key) ?? { ...ref, ...owner, rules: [], doubts: [] };
      groups.set(key, group);
      group.rules.push({ ...shape, chain, position: index + 1 });
    }
  }

  const strange = chains.flatMap(([, rules]) => rules.filter(({ shape }) => !shape));
  for (const { comment, text } of strange) {
    const touched = [...groups.values()].filter(({ rules }) => rules[0]?.json?.comment === comment);
    for (const group of touched) group.doubts.push(`no plugin writes this rule: ${text}`);
  }
  const foreign = strange.filter(({ chain }) => DNAT_CHAINS.includes(chain));
  return {
    ...ref,
    groups: [...groups.values()],
    missingSharedRules: hostports ? lackingHooks(hostports, "hostports") : [],
    foreign: foreign.map(({ text }) => text),
    unclear: new Map(foreign.map(({ comment = "", text }) => [comment, `no plugin writes this rule: ${text}`])),
    shared: Object.fromEntries(chains.map(([chain, rules]) => [chain, rules.map(({ text }) => text)])),
  };
}

const COMMENT_BYTES = 128;
type Commented = Pick<RuleGroup, "purpose" | "id" | "idPrefix" | "network" | "fingerprint">;

function ownerIn(chain: string, comment: string): Commented | undefined {
  if (chain !== MASQUERADE_CHAIN) return isName(comment) ? { purpose: "hostport", id: comment } : undefined;
  const [, fingerprint] = /^([0-9a-f]{16}-[0-9a-f]{16}), /.exec(comment) ?? [];
  if (!fingerprint) return undefined;
  // The comment may be cut short, so its ID is whole only if it gives the hash.
  const [, network = "", ifname = "", id = ""] = /, net: (\S+), if: (\S+), id: (\S+)$/.exec(comment) ?? [];
  if (!isName(network) || !isName(id)) return { purpose: "masquerade", fingerprint };
  if (instanceFingerprint(network, id, ifname) === fingerprint)
    return { purpose: "masquerade", fingerprint, network, id };
  return { purpose: "masquerade", fingerprint, ...(comment.length === COMMENT_BYTES && { network, idPrefix: id }) };
}
