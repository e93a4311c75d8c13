import { entryOf } from "../cni/conflist.ts";
import { isMultus } from "../cni/multus.ts";
import type { Chain } from "../config/chains.ts";
import { FINDINGS, type Finding } from "./findings.ts";

/** The chain that `install` serves. */
export const mainChainOf = (chains: Chain[], network?: string): Chain | undefined =>
  chains.find((chain) => (network ? chain.name === network : chain.isActive) && entryOf(chain, "portmap"));

/** Whether the plugin guards the node's new pods. */
export interface Protection {
  /**
   * - `needless`: portmap does not run here.
   * - `declined`: the operator wants no entry.
   * - `impossible`: the chain cannot be given an entry that stays.
   */
  state: "protected" | "unprotected" | "needless" | "declined" | "impossible";
  reason: string;
}

/** For a node whose active chain is known, and has no portmap. Undefined for any other. */
export function withoutPortmap(chains: Chain[]): Protection | undefined {
  const active = chains.filter(({ isActive }) => isActive);
  const [first] = active;
  if (!first || mainChainOf(chains)) return undefined;
  if (active.length === 1 && first.plugins.some(isMultus))
    return { state: "impossible", reason: "Multus has its chain from the API, where ledger puts no entry" };
  return { state: "needless", reason: `nothing to guard: ${active.at(-1)?.path} has no portmap` };
}

export function protectionOf(chains: Chain[], findings: Finding[], network?: string): Protection {
  const chain = mainChainOf(chains, network);
  const unprotected = (reason: string) => ({ state: "unprotected", reason }) as const;
  if (!chain) {
    const bare = network ? undefined : withoutPortmap(chains);
    // Another network may have portmap, and pods with ports on it.
    const exposed = findings.find(({ code }) => code === "not-in-chain");
    if (bare && exposed) return { state: "impossible", reason: exposed.message };
    return bare ?? unprotected("no chain in use has portmap");
  }
  if (!entryOf(chain, "ledger")) return unprotected(`${chain.path} has no entry for ledger`);
  const fault = findings.find(({ code, network }) => network === chain.name && FINDINGS[code].unprotects);
  return fault
    ? unprotected(fault.message)
    : { state: "protected", reason: `the entry is in the chain of ${chain.name}` };
}
