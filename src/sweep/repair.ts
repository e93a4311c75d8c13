// Missing rules come back through the real portmap, so they are what this node's portmap and settings would write.
import { describeShortfall, type Shortfall, shortfallsIn } from "../doctor/checks/missing.ts";
import type { Site } from "../doctor/diagnose.ts";
import { attemptAsync } from "../host/attempt.ts";
import { withLock } from "../store/lock.ts";
import { readRecordOf } from "../store/records.ts";
import { subjectOf } from "./outcome.ts";
import { runPortmap } from "./portmap.ts";
import { openNode } from "./real-node.ts";
import type { Survey } from "./survey.ts";
import { sweep } from "./sweep.ts";

export interface Repair {
  shortfall: Shortfall;
  /** Why it is not mended. */
  failure?: string;
}

export async function repair(site: Site, survey: Survey, shortfalls: Shortfall[]): Promise<Repair[]> {
  if (shortfalls.length === 0) return [];
  const { settings, journal } = site;
  return withLock(settings.dataDir, "command", async () => {
    const repairs: Repair[] = [];
    // Oldest first, so that of two pods on one port the same one wins as before.
    for (const shortfall of shortfalls.toSorted((a, b) => a.record.uptime - b.record.uptime)) {
      const stored = readRecordOf(settings.dataDir, shortfall.record);
      if (stored?.state === "good" && stored.record.deleted) continue;
      const ran = await attemptAsync(() => runPortmap(site, shortfall, survey.evidence.cache));
      repairs.push({ shortfall, failure: ran.ok ? undefined : ran.why });
    }

    // A pod may have died while portmap ran, and must not be left with the rules that we brought back.
    const ids = new Set(repairs.map(({ shortfall }) => shortfall.record.id));
    const after = await sweep(openNode(site, { depth: "entries" }), {
      graceSeconds: settings.graceSeconds,
      thorough: false,
      withLeases: false,
      only: ({ id = "" }) => ids.has(id),
      policyOf: () => ({ mode: "enforce", collectAll: false }),
    });
    for (const each of repairs) {
      const [left] = shortfallsIn(after.survey.rules, [each.shortfall]);
      each.failure ??=
        after.survey.rules.failures[0]?.why ?? (left && `portmap did not write ${describeShortfall(left)}`);
      if (!each.failure)
        journal([{ event: "repair", ...subjectOf(each.shortfall.record), reason: describeShortfall(each.shortfall) }]);
    }
    return repairs;
  });
}
