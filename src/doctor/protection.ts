import { entryOf } from "../cni/conflist.ts";
import type { Chain } from "../config/chains.ts";
import type { Finding } from "./findings.ts";

/** Each says that a runtime does not call `ledger` after portmap, or that the chain cannot run at all. */
const UNPROTECTED: Finding["code"][] = ["not-in-chain", "misordered", "tool-missing"];

/** The chain that `install` serves. */
export const mainChainOf = (chains: Chain[], network?: string): Chain | undefined =>
  chains.find((chain) => (network ? chain.name === network : chain.isActive) && entryOf(chain, "portmap"));

/** Why a new pod on this chain would not be protected. */
export function whyUnprotected(chain: Chain | undefined, findings: Finding[]): string | undefined {
  if (!chain) return "no chain in use has portmap";
  if (!entryOf(chain, "ledger")) return `${chain.path} has no entry for ledger`;
  return findings.find(({ code, network }) => network === chain.name && UNPROTECTED.includes(code))?.message;
}
