import { type ConfigFile, conflistsOf, entryOf } from "../cni/conflists.ts";
import { parseSettings } from "../config/settings.ts";
import type { AttachmentRecord } from "../store/formats.ts";
import type { Policy } from "../sweep/sweep.ts";

/**
 * What each network's own entry asks for. Where the entry is gone, as when flannel has rewritten its conflist,
 * the network's latest ADD remembers the mode. A network that nothing speaks for is in report mode if any other is.
 */
export function networkPolicies(files: ConfigFile[], records: AttachmentRecord[], fallback?: Policy) {
  const policies = new Map<string | undefined, Policy>();
  for (const { network, mode } of records.toSorted((a, b) => a.time.localeCompare(b.time))) {
    if (mode) policies.set(network, { mode, collectAll: false });
  }
  const conflists = conflistsOf(files);
  for (const conflist of conflists.toReversed()) {
    const entry = entryOf(conflist, "ledger");
    if (entry) policies.set(conflist.name, parseSettings(entry).settings);
  }
  const anyReports = [...policies.values(), fallback].some((policy) => policy?.mode === "report");
  return (network?: string): Policy =>
    policies.get(network) ?? { mode: anyReports ? "report" : "enforce", collectAll: false };
}
