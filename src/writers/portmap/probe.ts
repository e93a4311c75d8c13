// Checks portmap's rules in all backends for an ADD. It asks the kernel directly, because running a program for each
// backend would double the ADD's cost. The rules are searched as bytes and not parsed, so a match only means that a
// sweep should look.

import { bytesOf, FAMILIES, type Family, familyOf } from "../../cni/address.ts";
import { DNAT_CHAIN, dnatChainName, HOST_IP_CHAIN } from "../../cni/rule-names.ts";
import { distinct } from "../../host/collections.ts";
import { readLegacyNat } from "../../netfilter/iptables/legacy-table.ts";
import { ifNftablesAnswers, withRawRules } from "../../netfilter/nf-tables.ts";
import { type AttachmentRecord, addressesOf, type Backend } from "../../store/record.ts";
import type { RuleProbe } from "../port-writer.ts";
import { HOSTPORTS } from "./names.ts";

/** One table that has portmap rules. */
interface RawTable {
  backend: Backend;
  /** Whether a rule of another attachment contains the bytes of this address. */
  isInOthersRules(address: Buffer, own: AttachmentRecord): boolean;
}

export function probeRules(record: AttachmentRecord): RuleProbe {
  const found = [...Map.groupBy(addressesOf(record), familyOf)].flatMap(([family, addresses]) =>
    tablesOf(family).map(({ backend, isInOthersRules }) => ({
      backend,
      isTarget: addresses.some((address) => isInOthersRules(bytesOf(address), record)),
    })),
  );
  return { backends: distinct(found.map(({ backend }) => backend)), isTarget: found.some(({ isTarget }) => isTarget) };
}

export const hasHostPortRules = (backend: Backend): boolean => FAMILIES.some((family) => READERS[backend](family));

const tablesOf = (family: Family) => Object.values(READERS).flatMap((read) => read(family) ?? []);

const READERS: Record<Backend, (family: Family) => RawTable | undefined> = {
  "iptables-nft"(family) {
    const table = { family, name: "nat" };
    const jumps = ifNftablesAnswers(() => withRawRules(table, (rulesIn) => rulesIn(DNAT_CHAIN))) ?? [];
    const chains = distinct(jumps.flatMap((jump) => /CNI-DN-\w+/.exec(jump.toString("latin1"))?.[0] ?? []));
    const isInOthersRules: RawTable["isInOthersRules"] = (address, { network, id }) => {
      const ownChain = dnatChainName(network, id);
      return withRawRules(table, (rulesIn) =>
        chains.some((chain) => chain !== ownChain && rulesIn(chain).some((rule) => rule.includes(address))),
      );
    };
    return chains.length > 0 ? { backend: "iptables-nft", isInOthersRules } : undefined;
  },

  "iptables-legacy"(family) {
    const table = readLegacyNat(family);
    const isInOthersRules: RawTable["isInOthersRules"] = (address, { network, id }) =>
      table?.chainsWith(address).some((chain) => chain.startsWith("CNI-DN-") && chain !== dnatChainName(network, id)) ??
      false;
    return table?.has("CNI-DN-") ? { backend: "iptables-legacy", isInOthersRules } : undefined;
  },

  nftables(family) {
    const read = () => withRawRules(HOSTPORTS[family], (rulesIn) => [HOST_IP_CHAIN, "hostports"].flatMap(rulesIn));
    const rules = ifNftablesAnswers(read) ?? [];
    const isInOthersRules: RawTable["isInOthersRules"] = (address, { id }) =>
      rules.some((rule) => rule.includes(address) && !rule.includes(`${id}\0`));
    return rules.length > 0 ? { backend: "nftables", isInOthersRules } : undefined;
  },
};
