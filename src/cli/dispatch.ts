// Chooses the subcommand, parses its flags, runs it, and prints the help.

import { basename } from "node:path";
import manifest from "../../package.json" with { type: "json" };
import { releaseJit } from "../host/bun.ts";
import { Failure, hasCode, messageOf } from "../host/failure.ts";
import { isIntact, ownFiles } from "../host/own-binary.ts";
import type { Stdio } from "../host/stdio.ts";
import { jsonLine } from "../host/text.ts";
import { exitTimer } from "../host/watchdog.ts";
import { readLinks } from "../netns/links.ts";
import { EXIT } from "./command.ts";
import { openContext } from "./context.ts";
import { parseFlags, positionalsIn, suggestion } from "./flags.ts";
import { COMMANDS, helpOf, overview } from "./help.ts";
import { asText, type Line, unfolded } from "./render/layout.ts";
import { withProgress } from "./render/progress.ts";
import { printError } from "./render/text.ts";

const isHelp = (arg?: string) => arg === "--help" || arg === "-h";

const isKubectlPlugin = () => basename(process.argv0) === "kubectl-ledger";

export async function runCommand(args: string[], plainStdio: Stdio): Promise<number> {
  let stdio = plainStdio;
  const show = (lines: Line[]) => {
    stdio.out(asText(lines, stdio.columns("stdout")));
    return EXIT.ok;
  };
  // Flags may also come before the command, as in `ledger --json list`.
  const [first, second] = positionalsIn(args);
  const commandArg = first?.value === "help" ? second : first;
  const chosen = COMMANDS.find(([name]) => name === commandArg?.value);
  try {
    if (args[0] === "--version" || args[0] === "-v" || args[0] === "version")
      return show([`ledger ${manifest.version}`]);
    if (args[0] === "--verify") return show([verify()]);
    if (args[0] === "completion") return show(await (await import("./completion.ts")).completionFor(args[1], args[2]));
    if (args[0] === "man") return show((await (await import("./man.ts")).manPage()).map(unfolded));
    const wantsHelp = args[0] === "help" || args.some(isHelp);
    if (!commandArg || !chosen) {
      if (wantsHelp) return show(overview());
      const names = COMMANDS.map(([name]) => name);
      if (commandArg)
        throw new Failure("usage", `unknown command ${commandArg.value}${suggestion(commandArg.value, names)}`);
      if (args.length > 0) throw new Failure("usage", "a command is needed");
      printError(stdio, overview());
      return EXIT.usage;
    }
    releaseJit();
    const [name, , load] = chosen;
    const { default: command } = await load();
    if (wantsHelp) return show(helpOf(name, command));

    const { flags, positionals } = parseFlags(args.toSpliced(commandArg.index, 1), command.flags);
    if (positionals.length !== (command.argument ? 1 : 0) || positionals[0] === "") {
      throw new Failure("usage", `usage: ledger ${name} ${command.usage}`);
    }
    const [argument = ""] = positionals;
    if (name !== "watch" && !flags.stay) stdio = withProgress(stdio);
    if ("ask" in command)
      return await command.ask(await (await import("./cluster.ts")).operatorsApi(flags), { flags, stdio });
    // Under kubectl, an answer about the operator's own machine would pass for one about the cluster.
    if (isKubectlPlugin() && !flags.snapshot && !flags.rules)
      throw new Failure("usage", `${name} works on one node: run it there, or in that node's pod with kubectl exec`);
    if ("run" in command && !flags.snapshot)
      return await command.run(await openContext(name, flags, stdio, !command.needsStoreOnly), argument);
    if (!("answer" in command)) throw new Failure("usage", `${name} needs the node itself`);
    const { openNode } = await import("./open-node.ts");
    return await command.answer(await openNode(name, flags, stdio), { flags, stdio }, argument);
  } catch (error) {
    const hint = hasCode(error, "usage") ? [`Try: ledger ${chosen ? `${chosen[0]} ` : ""}--help`] : [];
    if (args.includes("--json")) stdio.out(jsonLine({ problems: [messageOf(error)], warnings: [] }));
    printError(stdio, [`ledger: ${messageOf(error)}`, ...hint]);
    return hasCode(error, "usage") ? EXIT.usage : EXIT.trouble;
  }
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
