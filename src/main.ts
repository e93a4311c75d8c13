import { messageOf } from "./host/failure.ts";
import { handleIgnoredSignals } from "./host/signals.ts";
import { stdio } from "./host/stdio.ts";
import { printable } from "./host/text.ts";

// Each side is loaded only when it is used: a plugin call must not pay for the command line.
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
