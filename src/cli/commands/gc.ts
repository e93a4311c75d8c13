import { isInIncompatibleTable, MEND_TABLE, whatWouldSettle } from "../../doctor/advice.ts";
import { freePinnedFlows, type PinnedFlow } from "../../doctor/gather/flows.ts";
import { Failure } from "../../host/failure.ts";
import { count } from "../../host/text.ts";
import { retryingDeferred } from "../../sweep/defer.ts";
import { forceRemoval } from "../../sweep/force.ts";
import { surveyNode } from "../../sweep/gather.ts";
import { collectLeftovers } from "../../sweep/leftovers.ts";
import {
  emptyOutcome,
  failedRemovals,
  type Outcome,
  problemsOf,
  recordTrouble,
  removalsWith,
  settle,
} from "../../sweep/outcome.ts";
import { collectsAll } from "../../sweep/policy.ts";
import { storedReorder, toPublic } from "../../sweep/stored.ts";
import { type SweepOptions, sweep } from "../../sweep/sweep.ts";
import { readFailures, type Survey } from "../../verdict/inquiry.ts";
import { verdictsByContainer } from "../../verdict/judge.ts";
import { hasHostPorts, nameOf, type Owner } from "../../verdict/owners.ts";
import { hasDeadMasquerade, leakedLeases, planForced } from "../../verdict/plan.ts";
import type { Removal } from "../../verdict/removal.ts";
import type { Command } from "../command.ts";
import type { Context } from "../context.ts";
import { checkCure, cureLines, overlapsAny, stillDead } from "../cure.ts";
import { outcomeLines } from "../render/outcome.ts";
import { briefOwnerTable, ownerJson, testimonyLines } from "../render/owners.ts";
import { pathSummary } from "../render/paths.ts";
import { lookedAt, lookedAtLines, surveyWarnings } from "../render/survey.ts";
import { asText, firstOf, indent, report } from "../render/text.ts";
import { selectOwners, selectorOf } from "../select.ts";

export default {
  usage: "[--dry-run] [--network NAME] [--all] [--id ID [--force]]",
  about: [
    "Removes the hostPort rules of provably dead pods, whether portmap, netavark or CRI-O wrote them.",
    "It puts a live pod's rules ahead of those of a pod that may be dead.",
    "It also deletes UDP and SCTP flows that go where no rule leads.",
    "Then it follows each port that it has touched, and exits with 1 if one is still dead.",
    "It needs no conflist entry and no ledger. `ledger undo ID` takes a change back.",
  ].join("\n"),
  flags: ["network", "all", "id", "force"],
  examples: [
    "ledger gc --dry-run",
    "ledger gc",
    "ledger gc --all --network cbr0",
    "ledger gc --id e96c642e169a --force",
  ],
  async run(context) {
    const { flags } = context;
    const { network, id, force, all = false, verbose = false, "dry-run": dryRun = false } = flags;
    if (force && !id) throw new Failure("usage", "--force needs --id: it removes one owner that you have judged dead");
    const chosen = id ? selectOwners(await surveyNode(context, "table"), id, network) : undefined;
    const selector = chosen?.judgements.map(({ owner }) => selectorOf(owner))[0];
    const only = (owner: Owner) =>
      (!network || owner.network === network) && (!selector || selectorOf(owner) === selector);
    // An operator's own gc removes in report mode too.
    const { chains } = context.cni();
    const policyOf = (name?: string) => ({ mode: "enforce" as const, collectAll: all || collectsAll(chains, name) });

    const outcome = emptyOutcome();
    const options = { scope: { depth: "table" } as const, thorough: true, withLeases: true, dryRun, policyOf };
    const found =
      chosen && force
        ? await runForced(context, chosen, outcome)
        : await retryingDeferred(context, outcome, () =>
            sweep(context, { ...options, only: network || id ? only : undefined }, outcome),
          );
    const isWanted = (removal: Removal) =>
      policyOf(removal.network).collectAll &&
      (!network || removal.network === network) &&
      (!selector || removal.id === selector);
    const collects = all || chains.some(({ name }) => policyOf(name).collectAll);
    if (collects) await collectLeftovers(context, isWanted, dryRun, outcome);

    const changed = [...removalsWith(outcome, "removed", "deferred"), ...outcome.reordered].flatMap(
      ({ forwards }) => forwards,
    );
    const after = changed.length > 0 ? await surveyNode(context, "withMasquerade") : id ? undefined : found;
    const isChanged = overlapsAny(changed);
    const isFlowWanted = (flow: PinnedFlow) => isChanged(flow) || (!id && (!network || flow.network === network));
    const flushed = after ? await freePinnedFlows(context, after, { isWanted: isFlowWanted, dryRun }, outcome) : [];
    const touched = dryRun ? [] : [...changed, ...flushed];
    const cure = after && touched.length > 0 ? await checkCure(context, after, touched) : undefined;
    if (!dryRun) recordTrouble(context.store, outcome);

    const affected = new Set(removalsWith(outcome, "removed", "put-back", "withheld").map((removal) => removal.id));
    const shown = found.judgements.filter(({ owner }) => id || hasHostPorts(owner) || affected.has(owner.id));
    return report(context, {
      json: {
        dryRun,
        owners: shown.map(ownerJson),
        removed: removalsWith(outcome, "removed").map(toPublic),
        planned: removalsWith(outcome, "withheld").map(toPublic),
        putBack: removalsWith(outcome, "put-back").map(toPublic),
        deferred: removalsWith(outcome, "deferred").map(toPublic),
        reordered: outcome.reordered.map(storedReorder),
        plannedReorders: outcome.withheldReorders.map(storedReorder),
        failed: failedRemovals(outcome).map(({ removal, trouble }) => ({
          removal: toPublic(removal),
          code: trouble.code,
          why: trouble.reason,
        })),
        flushed,
        paths: cure?.ports.map(pathSummary) ?? [],
        lookedAt: lookedAt(found),
      },
      lines: () => [
        ...(cure ? cureLines(cure, verbose) : []),
        ...briefOwnerTable(shown, removalsWith(outcome, "removed"), verbose),
        ...outcomeLines(outcome, flushed, { dryRun, verbose }),
        ...(force ? [] : advice(found, policyOf, verbose)),
        "",
        ...lookedAtLines(found),
      ],
      problems: [...problemsOf(outcome), ...(cure ? [...stillDead(cure.causes, verbose), ...cure.problems] : [])],
      warnings: [...outcome.warnings, ...(cure?.warnings ?? []), ...surveyWarnings(found)],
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
  const removals = planForced(chosen, flags.all ?? false);
  if (removals.length === 0)
    outcome.problems.push({ code: "forced", reason: `nothing can be removed: ${whyNothing(chosen)}` });
  else if (flags["dry-run"]) settle(outcome, "withheld", removals);
  else await retryingDeferred(context, outcome, () => forceRemoval(context, chosen, removals, outcome));
  if (removalsWith(outcome, "deferred").length > 0)
    outcome.problems.push({
      code: "forced",
      reason: "nothing was removed, since the rules' writer is at work; try again",
    });
  return chosen;
}

function whyNothing({ judgements, facts }: Survey): string {
  const owners = judgements.map(({ owner }) => owner);
  const [doubt] = owners.flatMap(({ groups }) => groups.flatMap(({ doubts }) => doubts));
  if (owners.some((owner) => isInIncompatibleTable(owner, facts))) return `${doubt}; first ${MEND_TABLE}`;
  if (doubt) return `${doubt}; delete that by hand`;
  const isLeftToAll = planForced({ judgements, facts }, true).length > 0;
  return `it has no hostPort rule${isLeftToAll ? "; for its leases and ipMasq rules, add --all" : ", and nothing else that may go"}`;
}

function advice({ judgements, facts }: Survey, policyOf: SweepOptions["policyOf"], isVerbose: boolean): string[] {
  const unsure = judgements.filter(({ verdict, owner }) => verdict === "unsure" && hasHostPorts(owner));
  const leftOver = judgements
    .filter(({ owner }) => !owner.held && !policyOf(owner.network).collectAll)
    .filter((judgement) => hasDeadMasquerade(judgement) || leakedLeases(judgement, facts).length > 0);
  return [
    ...firstOf(
      unsure.map(
        (judgement) => `Kept ${nameOf(judgement.owner)}, unsure. To settle it, ${whatWouldSettle(judgement, facts)}`,
      ),
      isVerbose,
    ),
    ...(leftOver.length > 0
      ? [
          `Leases or ipMasq rules of ${count(verdictsByContainer(leftOver).length, "dead pod")} remain. To collect them: ledger gc --all`,
        ]
      : []),
  ];
}
