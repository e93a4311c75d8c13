import { adviceForUnsure, FIX_NAT_TABLE, isInIncompatibleTable } from "../../doctor/advice.ts";
import { checkPortHolders } from "../../doctor/checks/holders.ts";
import type { Finding } from "../../doctor/findings.ts";
import { attemptAsync, Failure } from "../../host/failure.ts";
import { count } from "../../host/text.ts";
import { readPortHolders } from "../../runtimes/port-holders.ts";
import { freePinnedFlows, type PinnedFlow } from "../../snapshot/flows.ts";
import { retryDeferred } from "../../sweep/defer.ts";
import { collectLeftovers } from "../../sweep/leftovers.ts";
import { forceRemoval } from "../../sweep/overrides.ts";
import { collectsAll } from "../../sweep/policy.ts";
import { type ChangeResult, changesIn, failuresIn, journalFailures } from "../../sweep/results.ts";
import { surveyNode } from "../../sweep/survey.ts";
import { type SweepOptions, sweep } from "../../sweep/sweep.ts";
import { verdictsByContainer } from "../../verdict/judge.ts";
import { hasHostPorts, nameOf, type Owner } from "../../verdict/owners.ts";
import { hasDeadMasquerade, leakedLeases, planForced } from "../../verdict/plan.ts";
import type { Removal, Subject } from "../../verdict/removal.ts";
import { hostPidsOf, readFailures, type Survey } from "../../verdict/survey.ts";
import type { Command } from "../command.ts";
import type { Context } from "../context.ts";
import { checkPorts, overlapsAny, portCheckLines, stillDead } from "../cure.ts";
import { findingJson, findingLines } from "../render/findings.ts";
import { indent } from "../render/layout.ts";
import { briefOwnerTable, ownerJson, testimonyTable } from "../render/owners.ts";
import { pathSummary } from "../render/paths.ts";
import { resultLines, resultsJson } from "../render/results.ts";
import { lookedAt, lookedAtLines, surveyWarnings } from "../render/survey.ts";
import { firstOf, print, report } from "../render/text.ts";
import { selectOwners, selectorOf } from "../select.ts";

export default {
  usage: "[--dry-run] [--network NETWORK] [--all] [--id ID [--force]]",
  about: [
    "Removes the hostPort rules of provably dead pods, whether portmap, netavark, CRI-O or Docker wrote them.",
    "It puts a live pod's rules ahead of those of a pod that may be dead.",
    "It also deletes UDP and SCTP flows that go where no rule leads.",
    "Then it follows each port that it has touched, and exits with 1 if one is still dead.",
    "It needs no conflist entry and no ledger. `ledger undo ID` takes a change back.",
  ].join(" "),
  flags: ["network", "all", "id", "force"],
  examples: [
    "ledger gc --dry-run",
    "ledger gc",
    "ledger gc --all --network cbr0",
    "ledger gc --id e96c642e169a --force",
  ],
  async run(context) {
    const { network, id, force, all = false, verbose = false, "dry-run": dryRun = false } = context.flags;
    if (force && !id) throw new Failure("usage", "--force needs --id: it removes one owner that you have judged dead");
    const chosen = id ? selectOwners(await surveyNode(context, "table"), id, network) : undefined;
    const selector = chosen?.judgements.map(({ owner }) => selectorOf(owner))[0];
    const isChosen = (subject: Subject, key = subject.id) =>
      (!network || subject.network === network) && (!selector || key === selector);
    const only = network || id ? (owner: Owner) => isChosen(owner, selectorOf(owner)) : undefined;
    // A gc that an operator runs removes rules in report mode too.
    const { chains } = context.cni();
    const policyOf = (name?: string) => ({ mode: "enforce" as const, collectAll: all || collectsAll(chains, name) });

    const swept =
      chosen && force
        ? { found: chosen, results: await removeForced(context, chosen) }
        : await sweepWithRetries(context, {
            scope: { depth: "table" },
            thorough: true,
            withLeases: true,
            policyOf,
            only,
          });
    const isWanted = (removal: Removal) => policyOf(removal.network).collectAll && isChosen(removal);
    const collectsLeftovers = all || chains.some(({ name }) => policyOf(name).collectAll);
    const results = [
      ...swept.results,
      ...(collectsLeftovers ? await collectLeftovers(context, swept.results, isWanted) : []),
    ];
    context.failures.problems.push(...failuresIn(results));
    const { found } = swept;
    const { flushed, cure } = await freeAndCheckPorts(context, found, results);
    journalFailures(context);
    const findings = await findLeftoverHolders(found);

    const affected = new Set(changesIn(results, "remove", "done", "reverted", "withheld").map((removal) => removal.id));
    const shown = found.judgements.filter(({ owner }) => id || hasHostPorts(owner) || affected.has(owner.id));
    return report(context, {
      json: {
        dryRun,
        owners: shown.map(ownerJson),
        ...resultsJson(results),
        flushed,
        findings: findings.map(findingJson),
        paths: cure?.ports.map(pathSummary) ?? [],
        lookedAt: lookedAt(found),
      },
      lines: () => [
        ...(cure ? portCheckLines(cure, verbose) : []),
        ...findingLines(findings, verbose),
        ...briefOwnerTable(shown, changesIn(results, "remove", "done"), verbose),
        ...resultLines(results, flushed, { dryRun, verbose, hasProblems: context.failures.problems.length > 0 }),
        ...(force ? [] : advice(found, policyOf, verbose)),
        "",
        ...lookedAtLines(found),
      ],
      problems: cure && [...stillDead(cure.causes, verbose), ...cure.problems],
      warnings: [...(cure?.warnings ?? []), ...surveyWarnings(found)],
    });
  },
} satisfies Command;

/** Sweeps, and sweeps again for the removals that were deferred because their writer was busy. */
async function sweepWithRetries(context: Context, options: SweepOptions) {
  const { found, results } = await sweep(context, options);
  return { found, results: await retryDeferred(context, results, async () => (await sweep(context, options)).results) };
}

/** Deletes the flows that go where no rule leads, and then traces a packet to each port that gc has touched. */
async function freeAndCheckPorts(context: Context, found: Survey, results: ChangeResult[]) {
  const { id, network } = context.flags;
  const changes = [...changesIn(results, "remove", "done", "deferred"), ...changesIn(results, "reorder", "done")];
  const changed = changes.flatMap(({ forwards }) => forwards);
  if (id && changed.length === 0) return { flushed: [] };
  const after = changed.length > 0 ? await surveyNode(context, "withMasquerade") : found;
  const isChanged = overlapsAny(changed);
  const isWanted = (flow: PinnedFlow) => isChanged(flow) || (!id && (!network || flow.network === network));
  const flushed = await freePinnedFlows(context, after, isWanted);
  const touched = context.isDryRun ? [] : [...changed, ...flushed];
  return { flushed, cure: touched.length > 0 ? await checkPorts(context, after, touched) : undefined };
}

/** `gc` ends no process, but a leftover one keeps a port closed just as a dead rule does. */
async function findLeftoverHolders(survey: Survey): Promise<Finding[]> {
  const portHolders = await attemptAsync(() => readPortHolders(hostPidsOf(survey)));
  return checkPortHolders.run({ survey, portHolders }, "leaked-port-holder").filter((result) => "fix" in result);
}

async function removeForced(context: Context, chosen: Survey): Promise<ChangeResult[]> {
  const { flags, stdio, failures } = context;
  failures.problems.push(...readFailures(chosen));
  for (const judgement of chosen.judgements) {
    const { owner, verdict, reason } = judgement;
    if (!flags.json) print(stdio, [`The evidence on ${nameOf(owner)}:`, ...indent([testimonyTable(judgement)]), ""]);
    if (verdict === "live")
      failures.warn("forced", `${nameOf(owner)} is live (${reason}); its ports are dead without these rules`);
  }
  const removals = planForced(chosen, flags.all ?? false);
  if (removals.length === 0) {
    failures.problem("forced", `nothing can be removed: ${whyNothingRemovable(chosen)}`);
    return [];
  }
  const remove = () => forceRemoval(context, chosen, removals);
  const results = await retryDeferred(context, await remove(), remove);
  if (results.some(({ status }) => status === "deferred"))
    failures.problem("forced", "nothing was removed, since the rules' writer is at work; try again");
  return results;
}

function whyNothingRemovable({ judgements, facts }: Survey): string {
  const owners = judgements.map(({ owner }) => owner);
  const [doubt] = owners.flatMap(({ groups }) => groups.flatMap(({ doubts }) => doubts));
  if (owners.some((owner) => isInIncompatibleTable(owner, facts))) return `${doubt}; first ${FIX_NAT_TABLE}`;
  if (doubt) return `${doubt}; delete that by hand`;
  const needsAllFlag = planForced({ judgements, facts }, true).length > 0;
  return `it has no hostPort rule${needsAllFlag ? "; for its leases and ipMasq rules, add --all" : ", and nothing else that may go"}`;
}

function advice({ judgements, facts }: Survey, policyOf: SweepOptions["policyOf"], isVerbose: boolean): string[] {
  const unsure = judgements.filter(({ verdict, owner }) => verdict === "unsure" && hasHostPorts(owner));
  const leftOver = judgements
    .filter(({ owner }) => !owner.held && !policyOf(owner.network).collectAll)
    .filter((judgement) => hasDeadMasquerade(judgement) || leakedLeases(judgement, facts).length > 0);
  return [
    ...firstOf(
      unsure.map(
        (judgement) => `Kept ${nameOf(judgement.owner)}, unsure. To settle it, ${adviceForUnsure(judgement, facts)}`,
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
