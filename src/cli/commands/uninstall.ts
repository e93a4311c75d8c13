import { abridge, count } from "../../host/text.ts";
import { diffOf } from "../../install/files.ts";
import { type Uninstall, uninstall } from "../../install/uninstall.ts";
import type { Command } from "../command.ts";
import { report } from "../render/text.ts";

export default {
  usage: "[--dry-run]",
  about: [
    "Takes the entry out of every conflist, then removes the binary unless a pod's DEL would still call it.",
    "Stop `ledger watch --keep-installed` first. Rules and the data directory stay.",
  ].join("\n"),
  flags: [],
  examples: ["ledger uninstall --dry-run", "ledger uninstall"],
  async run(context) {
    const dryRun = context.flags["dry-run"] ?? false;
    const result = await uninstall(context, dryRun);
    const { edits, binary, callers } = result;
    const diff = edits.map(diffOf).join("");
    return report(context, {
      json: {
        dryRun,
        conflists: edits.map(({ path }) => path),
        diff,
        binary,
        removed: Boolean(binary) && callers.length === 0,
        callers,
      },
      lines: () => [
        ...(diff
          ? [`${dryRun ? "Would change" : "Changed"} the conflist:`, ...diff.trimEnd().split("\n")]
          : [`No conflist in ${context.cni().confDir} names ledger.`]),
        ...binaryLines(result, dryRun),
      ],
    });
  },
} satisfies Command;

function binaryLines({ binary, callers }: Uninstall, dryRun: boolean): string[] {
  if (!binary) return ["The binary is not installed."];
  if (callers.length === 0) return [`${dryRun ? "Would remove" : "Removed"} ${binary}.`];
  return [
    `${binary} stays, because the DEL of ${count(callers.length, "pod")} may still call it: ${abridge(callers, 5, ", ")}.`,
    "Run `ledger uninstall` again when they are gone.",
  ];
}
