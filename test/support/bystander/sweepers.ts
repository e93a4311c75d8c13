// ledger at its busiest: `watch` at its shortest interval, and `gc` in a loop.

import { eventually } from "../processes.ts";
import { sized } from "../sizes.ts";

/** Two loops that never rest would otherwise take two cores from the runtime. They still run whenever it stalls. */
const NICE = ["nice", "-n", sized("5", "10")];

export async function startSweepers(node) {
  const watch = node.start([...NICE, node.binary, "watch", "--all", "--repair", "--interval=10ms"]);
  const gc = node.start([...NICE, "sh", "-c", 'while :; do "$0" gc --all >/dev/null; echo $?; done', node.binary]);
  await eventually("watch has started", () => watch.output.stdout.includes('"start"'));
  return {
    isWatching: () => watch.child.exitCode === null && watch.child.signalCode === null,
    successfulGcs: () => gc.output.stdout.match(/^0$/gm)?.length ?? 0,
  };
}
