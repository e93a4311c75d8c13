import { whatWouldSettle } from "../../doctor/advice.ts";
import { count, shortId } from "../../host/text.ts";
import { forceRemoval } from "../../sweep/force.ts";
import { surveyNode } from "../../sweep/gather.ts";
import { emptyOutcome, type Outcome, problemsOf, recordTrouble } from "../../sweep/outcome.ts";
import { networkPolicies, type Policy } from "../../sweep/policy.ts";
import { toStored } from "../../sweep/stored.ts";
import { sweep } from "../../sweep/sweep.ts";
import { readFailures, type Survey } from "../../verdict/inquiry.ts";
import { hasHostPorts, nameOf, type Owner } from "../../verdict/owners.ts";
import { hasDeadMasquerade, leakedLeases, planForced } from "../../verdict/plan.ts";
import { type Command, UsageError } from "../command.ts";
import type { Context } from "../context.ts";
import { ownerJson, ownerTable, removalLines, testimonyLines } from "../render/owners.ts";
import { lookedAt, lookedAtLines, surveyWarnings } from "../render/survey.ts";
import { asText, indent, report } from "../render/text.ts";
import { selectOwners, selectorOf } from "../select.ts";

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
    const chosen = id ? selectOwners(await surveyNode(context, "table"), id, network) : undefined;
    const selector = chosen?.judgements.map(({ owner }) => selectorOf(owner))[0];
    const only = (owner: Owner) =>
      (!network || owner.network === network) && (!selector || selectorOf(owner) === selector);
    // An operator's own gc removes in report mode too.
    const configured = networkPolicies(context.cni().chains, []);
    const policyOf = (name?: string): Policy => ({ mode: "enforce", collectAll: all || configured(name).collectAll });

    const outcome = emptyOutcome();
    const options = { scope: { depth: "table" } as const, thorough: true, withLeases: true, dryRun, policyOf };
    const found =
      chosen && force
        ? await runForced(context, chosen, outcome)
        : await sweep(context, { ...options, only: network || id ? only : undefined }, outcome);
    if (!dryRun) recordTrouble(context.store, outcome);

    const { removed, withheld, putBack, failed } = outcome;
    const touched = new Set([...removed, ...withheld].map((removal) => removal.id));
    const shown = found.judgements.filter(({ owner }) => id || hasHostPorts(owner) || touched.has(owner.id));
    return report(context, {
      json: {
        dryRun,
        owners: shown.map(ownerJson),
        removed: removed.map(toStored),
        planned: withheld.map(toStored),
        putBack: putBack.map(toStored),
        failed: failed.map(({ removal, trouble }) => ({
          removal: toStored(removal),
          code: trouble.code,
          why: trouble.reason,
        })),
        lookedAt: lookedAt(found),
      },
      lines: () => [
        ...ownerTable(shown),
        ...summary(outcome),
        ...(force ? [] : advice(found, policyOf)),
        "",
        ...lookedAtLines(found),
      ],
      problems: problemsOf(outcome),
      warnings: [...outcome.warnings, ...surveyWarnings(found)],
    });
  },
} satisfies Command;

async function runForced(context: Context, chosen: Survey, outcome: Outcome): Promise<Survey> {
  const { flags, stdio } = context;
  outcome.problems.push(...readFailures(chosen));
  for (const judgement of chosen.judgements) {
    const { owner, verdict, reason } = judgement;
    if (!flags.json) stdio.out(asText([`The evidence on ${nameOf(owner)}:`, ...indent(testimonyLines(judgement)), ""]));
    if (verdict !== "live") continue;
    outcome.warnings.push({
      code: "forced",
      reason: `${nameOf(owner)} is live (${reason}); its ports are dead without these rules`,
    });
  }
  if (flags["dry-run"]) outcome.withheld = planForced(chosen, flags.all ?? false);
  else await forceRemoval(context, chosen, flags.all ?? false, outcome);
  return chosen;
}

function summary({ removed, withheld, putBack, failed, problems }: Outcome): string[] {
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
      `Removed ${removed.some(({ leases }) => leases.length > 0) ? "the rules and leases" : "the rules"} of ${count(removed.length, "owner")}. To take it back: ${undo}`,
    );
  }
  if (lines.length > 0) return lines;
  return [failed.length + problems.length > 0 ? "Nothing was removed." : "Nothing to remove."];
}

function advice({ judgements, facts }: Survey, policyOf: (network?: string) => Policy): string[] {
  const unsure = judgements.filter(({ verdict, owner }) => verdict === "unsure" && hasHostPorts(owner));
  const leftOver = judgements
    .filter(({ owner }) => !owner.held && !policyOf(owner.network).collectAll)
    .filter((judgement) => hasDeadMasquerade(judgement) || leakedLeases(judgement, facts).length > 0);
  return [
    ...unsure.map(
      (judgement) => `Kept ${nameOf(judgement.owner)}, unsure. To settle it, ${whatWouldSettle(judgement)}`,
    ),
    ...(leftOver.length > 0
      ? [`Leases or ipMasq rules of ${count(leftOver.length, "dead pod")} remain. To collect them: ledger gc --all`]
      : []),
  ];
}
