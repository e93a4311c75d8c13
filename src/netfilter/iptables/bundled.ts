// A runtime may bring its own iptables, whose rules an older one misprints. So commands use the one that wrote them.

import { join } from "node:path";
import type { Deadline } from "../../host/clock.ts";
import { distinct } from "../../host/collections.ts";
import { attemptAsync } from "../../host/failure.ts";
import { realPathOf } from "../../host/files.ts";
import { programsOn } from "../../host/programs.ts";
import { openTable } from "./restore.ts";
import { selectedIptables } from "./tools.ts";

/**
 * `path`, with the first of the `writers` directories ahead of it. One that cannot list is passed over: a bundled build may
 * need libraries that only its runtime's environment names.
 */
export async function withWriterFirst(writers: string[], path: string[], deadline: Deadline): Promise<string[]> {
  const onPath = programsOn(path, deadline).find("iptables");
  for (const dir of writers) {
    const programs = programsOn(distinct([dir, ...path]), deadline);
    const program = programs.find(join(dir, "iptables"));
    if (!program) continue;
    if (onPath && realPathOf(program) === realPathOf(onPath)) break;
    const listed = await attemptAsync(async () => {
      const iptables = await selectedIptables(programs);
      const listing = iptables && (await openTable(programs, iptables, "ipv4", "nat").list(["OUTPUT"]));
      return listing?.get("OUTPUT");
    });
    if (listed.ok && listed.value?.every((rule) => !rule.includes("[unsupported"))) return programs.path;
  }
  return path;
}
