import { messageOf } from "./host/failure.ts";
import { handleIgnoredSignals } from "./host/signals.ts";
import { stdio } from "./host/stdio.ts";
import { printable } from "./host/text.ts";

// The plugin and the command line are imported only on use, so that a plugin call does not load the commands.
async function main(): Promise<number> {
  handleIgnoredSignals();
  if (process.env.CNI_COMMAND) return (await import("./plugin/dispatch.ts")).runPlugin(process.env, stdio);
  const args = process.argv.slice(2);
  if (args[0] === "follow-up")
    return (await import("./plugin/follow-up-process.ts")).runFollowUp(args[1] ?? "", process.env);
  return (await import("./cli/dispatch.ts")).runCommand(args, stdio);
}

main().then(
  (status) => process.exit(status),
  (error: unknown) => {
    stdio.err(`ledger: ${printable(messageOf(error))}\n`);
    process.exit(1);
  },
);
