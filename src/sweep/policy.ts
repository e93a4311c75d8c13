import type { Chain } from "../config/chains.ts";
import { ledgerEntryOf } from "../config/chains.ts";
import { type Mode, parseSettings, type Settings } from "../config/settings.ts";
import { oldestFirst } from "../host/boot-stamp.ts";
import { inForce } from "../store/heartbeat.ts";
import type { AttachmentRecord } from "../store/record.ts";

export type Policy = Pick<Settings, "mode" | "collectAll">;

/**
 * What each network's own entry asks for. Where the entry is gone, as when flannel has rewritten its conflist,
 * the network's latest ADD remembers the mode. A network that nothing speaks for is in report mode if any other is.
 */
export function networkPolicies(
  chains: Chain[],
  records: AttachmentRecord[],
  watched: () => Mode | undefined,
  fallback?: Policy,
) {
  const policies = new Map<string | undefined, Policy>();
  for (const { network, mode } of records.toSorted(oldestFirst)) {
    if (mode) policies.set(network, { mode, collectAll: false });
  }
  for (const chain of chains.toReversed()) {
    // A cached entry may be older than the operator's last word.
    const entry = chain.kind !== "cached" && ledgerEntryOf(chain);
    if (entry) policies.set(chain.name, inForce(parseSettings(entry).settings, watched));
  }
  const anyReports = [...policies.values(), fallback].some((policy) => policy?.mode === "report");
  return (network?: string): Policy =>
    policies.get(network) ?? { mode: anyReports ? "report" : "enforce", collectAll: false };
}
