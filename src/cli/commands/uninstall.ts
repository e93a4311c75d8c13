import { logTo } from "../../daemon/exporters/log.ts";
import { stayUninstalled } from "../../daemon/leave.ts";
import { Failure } from "../../host/failure.ts";
import { abridge, count } from "../../host/text.ts";
import { diffOf } from "../../install/edits.ts";
import { type Uninstalled, uninstall } from "../../install/uninstall.ts";
import { removeCondition } from "../../kube/condition.ts";
import { nodeNameOf } from "../../kube/credentials.ts";
import { removeReport } from "../../kube/nodes.ts";
import { requireApi } from "../cluster.ts";
import { type Command, EXIT, untilSignalled } from "../command.ts";
import { type Context, openContext } from "../context.ts";
import { editLines } from "../render/results.ts";
import { report } from "../render/text.ts";

export default {
  usage: "[--dry-run | --stay [--listen HOST:PORT] [--node-condition]]",
  about: [
    "Takes the entry out of every chain and has the runtime load that. Then it removes the binary, unless something",
    "could still call it. Stop `ledger watch --keep-installed` first. Rules and the data directory stay.",
  ].join(" "),
  flags: ["stay", "listen", "node-condition", "kubeconfig", "node-name"],
  examples: ["ledger uninstall --dry-run", "ledger uninstall"],
  async run(context) {
    const dryRun = context.flags["dry-run"] ?? false;
    const { stay, listen, "node-condition": hasCondition } = context.flags;
    if (stay ? dryRun : listen || hasCondition)
      throw new Failure("usage", "--listen and --node-condition need --stay, which does not go with --dry-run");
    if (stay) return untilSignalled((stopped) => runStaying(context, stopped));

    const result = await uninstall(context, dryRun);
    const { edits, confirmation, binaries, callers, obstacles, isComplete } = result;
    return report(context, {
      json: {
        dryRun,
        conflists: edits.map(({ path }) => path),
        diff: edits.map(diffOf).join(""),
        confirmation,
        binaries,
        removed: binaries.length > 0 && isComplete,
        complete: isComplete,
        callers,
      },
      lines: () => [
        ...(edits.length > 0
          ? editLines(edits, dryRun, confirmation)
          : [`Found no entry to take out in ${context.layout.confDir}.`]),
        ...binaryLines(result, dryRun),
      ],
      problems: obstacles.map((message) => new Failure("install-failed", message)),
    });
  },
} satisfies Command;

async function runStaying({ flags, stdio }: Context, stopped: AbortSignal): Promise<number> {
  const node = nodeNameOf(flags["node-name"]);
  const api = flags["node-condition"] ? await requireApi(flags, "--node-condition") : undefined;
  const options = {
    open: () => openContext("uninstall", flags, stdio),
    log: logTo(stdio, node),
    cluster: api && { removeCondition: () => removeCondition(api, node), removeReport: () => removeReport(api, node) },
  };
  await stayUninstalled(stopped, options, flags.listen);
  return EXIT.ok;
}

function binaryLines({ binaries, callers, obstacles, isComplete }: Uninstalled, dryRun: boolean): string[] {
  if (isComplete)
    return binaries.length > 0
      ? binaries.map((path) => `${dryRun ? "Would remove" : "Removed"} ${path}.`)
      : ["The binary is not installed."];
  const why =
    callers.length > 0
      ? `the DEL of ${count(callers.length, "pod")} may still call it: ${abridge(callers, 5, ", ")}`
      : obstacles[0];
  return [
    ...binaries.map((path) => `${path} stays, because ${why}.`),
    `The uninstall ${dryRun ? "would be" : "is"} incomplete. Run \`ledger uninstall\` again when that has changed.`,
  ];
}
