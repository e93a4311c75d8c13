// Decides whether the plugin is in place to protect the node's new pods.

import { entryOf, isMultus } from "../cni/conflist.ts";
import { type Chain, type ConfDir, wantsLedger } from "../config/chains.ts";
import { FINDINGS, type Finding } from "./findings.ts";

export interface Protection {
  /**
   * - `needless`: no chain on this node creates port rules.
   * - `declined`: the operator wants no entry.
   * - `impossible`: the chain cannot take a permanent entry.
   */
  state: "protected" | "unprotected" | "needless" | "declined" | "impossible";
  reason: string;
}

/** The chain to which `install` adds its entry. */
export const mainChainOf = (chains: Chain[], network?: string): Chain | undefined =>
  chains.find((chain) => (network ? chain.name === network : chain.isActive) && wantsLedger(chain));

/** The state of a node that is known to have no chain for `install` to edit. Undefined for any other node. */
export function withoutChainToGuard({ chains, callsNoPlugin }: ConfDir): Protection | undefined {
  if (callsNoPlugin)
    return { state: "needless", reason: "no runtime here calls a plugin, so only sweeps remove rules" };
  const active = chains.filter(({ isActive }) => isActive);
  const [first] = active;
  if (!first || mainChainOf(chains)) return undefined;
  if (active.length === 1 && first.plugins.some(isMultus))
    return { state: "impossible", reason: "Multus reads its chain from the API, where ledger adds no entry" };
  if (first.runtimeMapsPorts)
    return { state: "impossible", reason: `${active.at(-1)?.path} is not a conflist, so it cannot take an entry` };
  return { state: "needless", reason: `nothing to guard: ${active.at(-1)?.path} has no portmap` };
}

export function protectionOf(config: ConfDir, findings: Finding[], network?: string): Protection {
  const chain = mainChainOf(config.chains, network);
  const unprotected = (reason: string) => ({ state: "unprotected", reason }) as const;
  if (!chain) {
    const withoutChain = network ? undefined : withoutChainToGuard(config);
    // Another network may have portmap, and pods with ports on it.
    const exposed = findings.find(({ code }) => code === "not-in-chain");
    if (withoutChain && exposed) return { state: "impossible", reason: exposed.message };
    return withoutChain ?? unprotected("no chain in use has portmap");
  }
  if (!entryOf(chain, "ledger")) return unprotected(`${chain.path} has no entry for ledger`);
  const fault = findings.find(({ code, network }) => network === chain.name && FINDINGS[code].unprotects);
  return fault
    ? unprotected(fault.message)
    : { state: "protected", reason: `the entry is in the chain of ${chain.name}` };
}
