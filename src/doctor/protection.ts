import { entryOf, isMultus } from "../cni/conflist.ts";
import { type Chain, type ConfDir, wantsLedger } from "../config/chains.ts";
import { FINDINGS, type Finding } from "./findings.ts";

/** The chain that `install` serves. */
export const mainChainOf = (chains: Chain[], network?: string): Chain | undefined =>
  chains.find((chain) => (network ? chain.name === network : chain.isActive) && wantsLedger(chain));

/** Whether the plugin guards the node's new pods. */
export interface Protection {
  /**
   * - `needless`: no chain here leads to a port rule.
   * - `declined`: the operator wants no entry.
   * - `impossible`: the chain cannot be given an entry that stays.
   */
  state: "protected" | "unprotected" | "needless" | "declined" | "impossible";
  reason: string;
}

/** For a node that is known to have no chain for `install` to serve. Undefined for any other. */
export function withoutChainToGuard({ chains, callsNoPlugin }: ConfDir): Protection | undefined {
  if (callsNoPlugin) return { state: "needless", reason: "netavark calls no plugin, so the sweeps do all" };
  const active = chains.filter(({ isActive }) => isActive);
  const [first] = active;
  if (!first || mainChainOf(chains)) return undefined;
  if (active.length === 1 && first.plugins.some(isMultus))
    return { state: "impossible", reason: "Multus has its chain from the API, where ledger puts no entry" };
  if (first.runtimeMapsPorts)
    return { state: "impossible", reason: `${active.at(-1)?.path} is no list, and can take no entry` };
  return { state: "needless", reason: `nothing to guard: ${active.at(-1)?.path} has no portmap` };
}

export function protectionOf(config: ConfDir, findings: Finding[], network?: string): Protection {
  const chain = mainChainOf(config.chains, network);
  const unprotected = (reason: string) => ({ state: "unprotected", reason }) as const;
  if (!chain) {
    const bare = network ? undefined : withoutChainToGuard(config);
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
