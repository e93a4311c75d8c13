import { entryOf } from "../cni/conflist.ts";
import { type ConfigFile, conflistsOf } from "../config/conf-dir.ts";
import { parseSettings, type Settings } from "../config/settings.ts";
import type { AttachmentRecord } from "../store/record.ts";

export type Policy = Pick<Settings, "mode" | "collectAll">;

/**
 * What each network's own entry asks for. Where the entry is gone, as when flannel has rewritten its conflist,
 * the network's latest ADD remembers the mode. A network that nothing speaks for is in report mode if any other is.
 */
export function networkPolicies(files: ConfigFile[], records: AttachmentRecord[], fallback?: Policy) {
  const policies = new Map<string | undefined, Policy>();
  for (const { network, mode } of records.toSorted((a, b) => a.time.localeCompare(b.time))) {
    if (mode) policies.set(network, { mode, collectAll: false });
  }
  for (const conflist of conflistsOf(files).toReversed()) {
    const entry = entryOf(conflist, "ledger");
    if (entry) policies.set(conflist.name, parseSettings(entry).settings);
  }
  const anyReports = [...policies.values(), fallback].some((policy) => policy?.mode === "report");
  return (network?: string): Policy =>
    policies.get(network) ?? { mode: anyReports ? "report" : "enforce", collectAll: false };
}
