// The iptables modes that the programs on this host would select.

import { statSync } from "node:fs";
import { attempt, attemptAsync, okValue } from "../../host/failure.ts";
import { type Programs, programsOn, STANDARD_PATH, splitPath } from "../../host/programs.ts";
import { processName, RUNTIME_DAEMON, variablesOf } from "../../netns/processes.ts";
import { type IptablesMode, selectedIptables } from "./tools.ts";

/** `ofDaemons` are by each runtime's own PATH. `ofShells` are by ours and by the standard one, for a runtime without a daemon. */
export async function readIptablesModes(programs: Programs, hostPids: number[]) {
  async function modesOn(paths: string[][]): Promise<IptablesMode[]> {
    const selecting = paths.map((path) => attemptAsync(() => selectedIptables(programsOn(path, programs.deadline))));
    return (await Promise.all(selecting)).flatMap((selected) => (selected.ok && selected.value?.mode) || []);
  }
  const daemons = hostPids.filter((pid) => RUNTIME_DAEMON.test(processName(pid)));
  return {
    ofDaemons: await modesOn(daemons.map(searchPathOf)),
    ofShells: await modesOn([programs.path, STANDARD_PATH]),
  };
}

/** Empty if it cannot be read, or if the process has another root, where the same names are other programs. */
function searchPathOf(pid: number): string[] {
  const path = attempt(() => {
    const [ours, theirs] = ["/", `/proc/${pid}/root/`].map((root) => statSync(root));
    return ours?.dev === theirs?.dev && ours?.ino === theirs?.ino ? variablesOf(pid)("PATH") : undefined;
  });
  return splitPath(okValue(path));
}
