// Finds out which iptables the container runtimes use. A runtime may bring its own, whose rules an older iptables
// prints wrongly, so commands use the one that wrote the rules.

import { statSync } from "node:fs";
import { join } from "node:path";
import type { Deadline } from "../../host/clock.ts";
import { distinct } from "../../host/collections.ts";
import { attempt, attemptAsync, okValue } from "../../host/failure.ts";
import { realPathOf } from "../../host/files.ts";
import { type Programs, programsOn, STANDARD_PATH, splitPath } from "../../host/programs.ts";
import { processName, RUNTIME_DAEMON, variablesOf } from "../../netns/processes.ts";
import { openTable } from "./restore.ts";
import { type IptablesMode, selectedIptables } from "./tools.ts";

/**
 * Returns `path`, preceded by the first of `writerDirs` that has a working iptables. An iptables that cannot list rules
 * is skipped: a bundled build may need libraries that only its runtime's environment names.
 */
export async function withWriterFirst(writerDirs: string[], path: string[], deadline: Deadline): Promise<string[]> {
  const onPath = programsOn(path, deadline).find("iptables");
  for (const dir of writerDirs) {
    const programs = programsOn(distinct([dir, ...path]), deadline);
    const program = programs.find(join(dir, "iptables"));
    if (!program) continue;
    if (onPath && realPathOf(program) === realPathOf(onPath)) break;
    const listed = await attemptAsync(async () => {
      const iptables = await selectedIptables(programs);
      const listing = iptables && (await openTable(programs, iptables, "ipv4", "nat").list(["OUTPUT"]));
      return listing?.get("OUTPUT");
    });
    if (okValue(listed)?.every((rule) => !rule.includes("[unsupported"))) return programs.path;
  }
  return path;
}

/**
 * The iptables modes that the programs on this host would select. `ofDaemons` uses each runtime daemon's PATH.
 * `ofShells` uses our PATH and the standard one, for runtimes without a daemon.
 */
export async function readIptablesModes(programs: Programs, hostPids: number[]) {
  async function modesOn(paths: string[][]): Promise<IptablesMode[]> {
    const selecting = paths.map((path) => attemptAsync(() => selectedIptables(programsOn(path, programs.deadline))));
    return (await Promise.all(selecting)).flatMap((selected) => okValue(selected)?.mode ?? []);
  }
  const daemons = hostPids.filter((pid) => RUNTIME_DAEMON.test(processName(pid)));
  return {
    ofDaemons: await modesOn(daemons.map(searchPathOf)),
    ofShells: await modesOn([programs.path, STANDARD_PATH]),
  };
}

/**
 * A process's PATH. Empty if it cannot be read, or if the process has another root directory, where the same paths are
 * different programs.
 */
function searchPathOf(pid: number): string[] {
  const path = attempt(() => {
    const [ours, theirs] = ["/", `/proc/${pid}/root/`].map((root) => statSync(root));
    return ours?.dev === theirs?.dev && ours?.ino === theirs?.ino ? variablesOf(pid)("PATH") : undefined;
  });
  return splitPath(okValue(path));
}
