import { ownerFindings, whatWouldSettle } from "../../doctor/checks/owners.ts";
import { handleOf, hasHostPorts, nameOf } from "../../doctor/findings.ts";
import { count, shortId } from "../../host/text.ts";
import { forceRemoval, selectOwners } from "../../sweep/force.ts";
import { problemsOf, recordTrouble } from "../../sweep/outcome.ts";
import { reconcile } from "../../sweep/reconcile.ts";
import type { Sweep } from "../../sweep/sweep.ts";
import type { Owner } from "../../verdict/evidence.ts";
import type { Judgement } from "../../verdict/judge.ts";
import { type Command, UsageError } from "../command.ts";
import type { Context } from "../context.ts";
import { lookedAt, lookedAtLines, ownerJson, ownerTable, removalLines, surveyWarnings } from "../render/owners.ts";
import { indent, report } from "../render/text.ts";

export default {
  usage: "[--dry-run] [--network NAME] [--all] [--id ID [--force]]",
  about: [
    "Removes the hostPort rules of provably dead pods, in every network, family and backend.",
    "It needs no conflist entry and no ledger. `ledger undo ID` takes a removal back.",
  ].join("\n"),
  flags: ["network", "all", "id", "force"],
  examples: [
    "ledger gc --dry-run",
    "ledger gc",
    "ledger gc --all --network cbr0",
    "ledger gc --id e96c642e169a --force",
  ],
  async run(context) {
    const { network, id, force, all = false, "dry-run": dryRun = false } = context.flags;
    if (force && !id) throw new UsageError("--force needs --id: it removes one owner that you have judged dead");
    const chosen = id ? await selectOwners(context, id) : undefined;
    const handles = chosen?.judgements.map(({ owner }) => owner.id ?? handleOf(owner));
    const only = (owner: Owner) =>
      (!network || owner.network === network) && (handles?.includes(owner.id ?? handleOf(owner)) ?? true);

    const result =
      chosen && force
        ? await forceRemoval(context, chosen)
        : await reconcile(context, {
            dryRun,
            reach: { depth: "table" },
            thorough: true,
            withLeases: true,
            only: network || id ? only : undefined,
            policyOf: () => ({ mode: "enforce", collectAll: all }),
          });
    if (!dryRun) recordTrouble(context, result);

    const { survey, removed, withheld, putBack, failed } = result;
    const touched = new Set([...removed, ...withheld].map((removal) => removal.id));
    const shown = survey.judgements.filter(({ owner }) => id || hasHostPorts(owner) || touched.has(owner.id));
    return report(context, {
      json: {
        dryRun,
        owners: shown.map(ownerJson),
        removed,
        planned: withheld,
        putBack,
        failed,
        lookedAt: lookedAt(survey),
      },
      lines: () => [
        ...ownerTable(shown),
        ...summary(context, result),
        ...advice(context, survey.judgements),
        "",
        ...lookedAtLines(survey),
      ],
      problems: problemsOf(result),
      warnings: [...result.warnings, ...surveyWarnings(survey)],
    });
  },
} satisfies Command;

function summary({ flags }: Context, { removed, withheld, putBack, failed, problems }: Sweep): string[] {
  const label = ({ id }: { id?: string }) => shortId(id ?? "an unknown owner");
  const lines = [
    ...withheld.flatMap((removal) => [
      `Would remove for ${label(removal)}, since ${removal.reason}:`,
      ...indent(removalLines(removal)),
    ]),
    ...removed
      .filter(({ cause }) => cause === "replaced")
      .map((removal) => `Removed rules of ${label(removal)}: ${removal.reason}.`),
    ...putBack.map((removal) => `Put back the rules of ${label(removal)}: ${removal.reason}.`),
  ];
  if (removed.length > 0) {
    const undo = `ledger undo ${removed.length === 1 && removed[0]?.id ? label(removed[0]) : "ID"}`;
    lines.push(
      `Removed ${flags.all ? "the rules and leases" : "the rules"} of ${count(removed.length, "owner")}. To take it back: ${undo}`,
    );
  }
  if (lines.length > 0) return lines;
  return [failed.length + problems.length > 0 ? "Nothing was removed." : "Nothing to remove."];
}

function advice({ flags }: Context, judgements: Judgement[]): string[] {
  if (flags.force) return [];
  const unsure = judgements.filter(({ verdict, owner }) => verdict === "unsure" && hasHostPorts(owner));
  const leftOver = flags.all
    ? []
    : judgements.filter((judgement) => ownerFindings(judgement).some(({ fix }) => fix === "ledger gc --all"));
  return [
    ...unsure.map(
      (judgement) => `Kept ${nameOf(judgement.owner)}, unsure. To settle it, ${whatWouldSettle(judgement)}`,
    ),
    ...(leftOver.length > 0
      ? [`Leases or ipMasq rules of ${count(leftOver.length, "dead pod")} remain. To collect them: ledger gc --all`]
      : []),
  ];
}
