import { withoutPrefix } from "../../cni/address.ts";
import { expectedForwards, hasStickyFlows } from "../../cni/ports.ts";
import { distinct } from "../../host/collections.ts";
import { Failure } from "../../host/failure.ts";
import { freePinnedFlows } from "../../snapshot/flows.ts";
import { findMissingRules } from "../../sweep/missing.ts";
import { repair, repairFailures } from "../../sweep/repair.ts";
import { failuresIn } from "../../sweep/results.ts";
import { surveyNode } from "../../sweep/survey.ts";
import { nameOf } from "../../verdict/owners.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { describeMissing, type MissingRules } from "../../verdict/repair.ts";
import { readFailures } from "../../verdict/survey.ts";
import type { Command } from "../command.ts";
import { checkPorts, overlapsAny, portCheckLines, stillDead } from "../cure.ts";
import { pathSummary } from "../render/paths.ts";
import { lookedAtLines, surveyWarnings } from "../render/survey.ts";
import { report } from "../render/text.ts";

export default {
  usage: "[--dry-run] [--services [--kubeconfig FILE]]",
  about: [
    "Brings back the missing rules of provably live pods, as after a firewalld reload, by running the node's own",
    "portmap with the network's settings and the recorded ports. It exits with 1 if one of those ports is still dead,",
    "or if rules are missing that only their runtime can write, and then names the fix.",
    "With --services it has kube-proxy rewrite its own rules instead, at most once in ten minutes.",
  ].join(" "),
  flags: ["services", "kubeconfig", "node-name"],
  examples: ["ledger repair --dry-run", "ledger repair", "ledger repair --services"],
  async run(context) {
    if (context.flags.services) return (await import("../services.ts")).repairServices(context);
    if (context.flags.kubeconfig) throw new Failure("usage", "--kubeconfig is for --services");
    const { "dry-run": dryRun = false, verbose } = context.flags;
    const survey = await surveyNode(context, "withMasquerade");
    const allMissing = await findMissingRules(context, survey);
    const due = allMissing.filter(({ blockedBy }) => !blockedBy);
    const { repairs, results } = await repair(context, dryRun ? [] : due);
    const planned = dryRun ? due : [];

    // Packets that arrived while the rules were missing have left conntrack flows that bypass the restored rules.
    const touched = repairs.flatMap(({ missing: { record } }) => expectedForwards(record.ports, record.addresses));
    const after = repairs.length > 0 ? await surveyNode(context, "withMasquerade") : survey;
    if (touched.some(hasStickyFlows)) await freePinnedFlows(context, after, overlapsAny(touched));
    const cure = await checkPorts(context, after, touched);

    // A failed or planned repair has its own line, so that pod's missing rules are not reported a second time.
    const reportedIds = new Set<string | undefined>(
      [...planned, ...repairs.flatMap(({ missing, failure }) => (failure ? missing : []))].map(
        ({ record }) => record.id,
      ),
    );
    const dead = distinct([...cure.causes, ...cure.missing]).filter(
      ({ code, id }) => code !== "missing" || !reportedIds.has(id),
    );
    const isCured = ({ record }: MissingRules) => !cure.causes.some(({ id }) => id === undefined || id === record.id);
    const { repaired = [], rewritten = [] } = Object.groupBy(
      repairs.flatMap(({ missing, failure }) => (failure ? [] : missing)),
      (missing) => (isCured(missing) ? "repaired" : "rewritten"),
    );
    const forced = allMissing.flatMap(({ blockedBy, judgement }) =>
      blockedBy?.code === "forced"
        ? new Failure("forced", `the rules of ${nameOf(judgement.owner)} are left missing: ${blockedBy.reason}`)
        : [],
    );
    const sentence = (verb: string) => (missing: MissingRules) =>
      `${verb} ${nameOf(missing.judgement.owner)}: ${describeMissing(missing)}`;
    const isIdle = allMissing.length + cure.missing.length === 0;
    return report(context, {
      json: {
        dryRun,
        repaired: repaired.map(missingJson),
        rewritten: rewritten.map(missingJson),
        planned: planned.map(missingJson),
        paths: cure.ports.map(pathSummary),
      },
      lines: () => [
        ...portCheckLines(cure, verbose),
        ...planned.map(sentence("Would repair")),
        ...repaired.map(sentence("Repaired")),
        ...rewritten.map(sentence("Wrote the missing rules of")),
        ...(isIdle ? ["Found nothing to repair.", "", ...lookedAtLines(survey)] : []),
      ],
      problems: [
        ...readFailures(survey),
        ...failuresIn(results),
        ...repairFailures(repairs),
        ...stillDead(dead, verbose),
        ...cure.problems,
      ],
      warnings: [...forced, ...cure.warnings, ...surveyWarnings(survey)],
    });
  },
} satisfies Command;

const missingJson = ({ record, forwards, missingSharedRules, unmasqueraded }: MissingRules) => ({
  ...subjectOf(record),
  forwards,
  gaps: missingSharedRules.map(({ rule }) => rule),
  unmasqueraded: unmasqueraded.map(withoutPrefix),
});
