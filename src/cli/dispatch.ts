// Chooses the subcommand, parses its flags, runs it, and prints the help.

import manifest from "../../package.json" with { type: "json" };
import { releaseJit } from "../host/bun.ts";
import { Failure, hasCode, messageOf } from "../host/failure.ts";
import { isIntact, ownFiles } from "../host/own-binary.ts";
import type { Stdio } from "../host/stdio.ts";
import { jsonLine } from "../host/text.ts";
import { exitTimer } from "../host/watchdog.ts";
import { readLinks } from "../netns/links.ts";
import { type CommandRow, EXIT, type Help } from "./command.ts";
import { openContext } from "./context.ts";
import { COMMON_FLAGS, flagRows, parseFlags, positionalsIn } from "./flags.ts";
import { asText, indent, table } from "./render/text.ts";

const COMMANDS: CommandRow[] = [
  ["gc", "remove the rules of dead pods", () => import("./commands/gc.ts")],
  ["list", "show every pod with its ports and its verdict", () => import("./commands/list.ts")],
  ["doctor", "name every fault, with its evidence and its fix", () => import("./commands/doctor.ts")],
  ["explain", "show who gets a port's packets, and why", () => import("./commands/explain.ts")],
  ["snapshot", "save all that doctor reads, for a bug report", () => import("./commands/snapshot.ts")],
  ["repair", "bring back the missing rules of live pods", () => import("./commands/repair.ts")],
  ["undo", "reverse a removal or a reorder", () => import("./commands/undo.ts")],
  ["log", "print the journal", () => import("./commands/log.ts")],
  ["install", "chain ledger after portmap on this node", () => import("./commands/install.ts")],
  ["uninstall", "take ledger out of the chain again", () => import("./commands/uninstall.ts")],
  ["watch", "sweep as pods die, and serve metrics", () => import("./commands/watch.ts")],
  ["metrics", "print Prometheus metrics once", () => import("./commands/metrics.ts")],
  ["clear-conditions", "take ledger's condition off every Node", () => import("./commands/clear-conditions.ts")],
];

const isHelp = (arg?: string) => arg === "--help" || arg === "-h";

export async function runCommand(args: string[], stdio: Stdio): Promise<number> {
  const print = (lines: string[]) => {
    stdio.out(asText(lines));
    return EXIT.ok;
  };
  // Flags may also come before the command, as in `ledger --json list`.
  const [first, second] = positionalsIn(args);
  const commandArg = first?.value === "help" ? second : first;
  const chosen = COMMANDS.find(([name]) => name === commandArg?.value);
  try {
    if (args[0] === "--version" || args[0] === "-v" || args[0] === "version")
      return print([`ledger ${manifest.version}`]);
    if (args[0] === "--verify") return print([verify()]);
    if (args[0] === "completion")
      return print(await (await import("./completion.ts")).completionFor(args[1], COMMANDS));
    const wantsHelp = args[0] === "help" || args.some(isHelp);
    if (!commandArg || !chosen) {
      if (wantsHelp) return print(overview());
      if (args.length > 0)
        throw new Failure("usage", commandArg ? `unknown command ${commandArg.value}` : "a command is needed");
      stdio.err(asText(overview()));
      return EXIT.usage;
    }
    releaseJit();
    const [name, , load] = chosen;
    const { default: command } = await load();
    if (wantsHelp) return print(helpOf(name, command));

    const { flags, positionals } = parseFlags(args.toSpliced(commandArg.index, 1), command.flags);
    if (positionals.length !== (command.takesArgument ? 1 : 0) || positionals[0] === "") {
      throw new Failure("usage", `usage: ledger ${name} ${command.usage}`);
    }
    const [argument = ""] = positionals;
    if ("run" in command)
      return await command.run(await openContext(name, flags, stdio, !command.needsStoreOnly), argument);
    const { openNode } = await import("./open-node.ts");
    return await command.answer(await openNode(name, flags, stdio), { flags, stdio }, argument);
  } catch (error) {
    const hint = hasCode(error, "usage") ? [`Try: ledger ${chosen ? `${chosen[0]} ` : ""}--help`] : [];
    if (args.includes("--json")) stdio.out(jsonLine({ problems: [messageOf(error)], warnings: [] }));
    stdio.err(asText([`ledger: ${messageOf(error)}`, ...hint]));
    return hasCode(error, "usage") ? EXIT.usage : EXIT.trouble;
  }
}

function overview(): string[] {
  return [
    "ledger removes the hostPort rules of dead pods, and never a live pod's.",
    "",
    "Usage: ledger COMMAND [FLAGS]    (with CNI_COMMAND set, it is a CNI plugin)",
    "",
    ...indent(table(COMMANDS.map(([name, summary]) => [name, summary]))),
    "",
    "Examples:",
    ...indent(
      table([
        ["ledger gc --dry-run", "what would be removed, and why"],
        ["ledger gc", "rescue this node now; needs no install"],
        ["ledger explain 443", "who gets the packets for port 443"],
        ["ledger install", "keep it from happening again"],
      ]),
    ),
    "",
    ...commonFlagLines(),
    "",
    "`ledger COMMAND --help` tells more. `ledger --version` prints the version, `ledger --verify` checks that this",
    "binary is whole and can work here, and `ledger completion bash|zsh|fish` prints a shell's completions.",
    "Exit status: 0 success, 1 something could not be read or changed or doctor found a fault, 2 bad usage.",
  ];
}

const commonFlagLines = () => ["Flags of every command:", ...table(flagRows(COMMON_FLAGS))];

function helpOf(name: string, { usage, about, flags, examples }: Help): string[] {
  return [
    `Usage: ledger ${name} ${usage}`.trimEnd(),
    "",
    ...about.split("\n"),
    ...(flags.length > 0 ? ["", "Flags:", ...table(flagRows(flags))] : []),
    "",
    "Examples:",
    ...indent(examples),
    "",
    ...commonFlagLines(),
  ];
}

/** `install` runs this in each copy of the plugin, because a binary that starts may still be unable to work. */
function verify(): string {
  if (!isIntact(ownFiles().binary))
    throw new Error("this binary is damaged or cut short: it does not have its checksum");
  // Every CNI call needs these two, and neither needs root.
  exitTimer();
  readLinks();
  return "This binary is whole, and can work here.";
}
