// `ledger gc --id ID --force`: the one removal that rests on an operator's word.
import { type Context, surveyNode } from "../cli/context.ts";
import { surveyProblems, testimonyLines } from "../cli/render/owners.ts";
import { asText, indent } from "../cli/render/text.ts";
import { resolveId } from "../cli/select.ts";
import { handleOf, nameOf } from "../doctor/findings.ts";
import { withLock } from "../store/lock.ts";
import { holds } from "../store/notes.ts";
import { idKey } from "../store/records.ts";
import { raiseTally } from "../store/tally.ts";
import { planForced } from "../verdict/plan.ts";
import { emptyOutcome } from "./outcome.ts";
import { openNode } from "./real-node.ts";
import type { Survey } from "./survey.ts";
import { carryOut, type Sweep } from "./sweep.ts";

/** A survey narrowed to one container, or to one chain that nobody is known to own. */
export async function selectOwners(context: Context, prefix: string): Promise<Survey> {
  const { network } = context.flags;
  const survey = await surveyNode(context, "table");
  const candidates = survey.judgements.filter(({ owner }) => !network || owner.network === network);
  const keys = candidates.map(({ owner }) => owner.id ?? handleOf(owner));
  const chosen = resolveId(prefix, keys);
  if (!chosen)
    throw new Error([`no owner's ID starts with ${prefix}; see: ledger list`, ...surveyProblems(survey)].join("; "));
  return { ...survey, judgements: candidates.filter((_, index) => keys[index] === chosen) };
}

export async function forceRemoval(context: Context, survey: Survey): Promise<Sweep> {
  const { flags, settings, stdio } = context;
  const outcome = { ...emptyOutcome(), problems: surveyProblems(survey) };
  for (const judgement of survey.judgements) {
    const { owner, verdict, reason } = judgement;
    if (!flags.json) stdio.out(asText([`The evidence on ${nameOf(owner)}:`, ...indent(testimonyLines(judgement)), ""]));
    if (verdict === "live")
      outcome.warnings.push(`${nameOf(owner)} is live (${reason}); its ports are dead without these rules`);
  }
  const removals = planForced(survey.judgements, survey.rules.tables, flags.all ?? false);
  if (flags["dry-run"]) return { ...outcome, withheld: removals, survey };

  const inquiry = { graceSeconds: settings.graceSeconds, thorough: false, withLeases: false, isolate: true };
  outcome.failed = await withLock(settings.dataDir, "command", () =>
    carryOut(openNode(context, { depth: "jumps" }), removals, inquiry, outcome),
  );
  raiseTally(settings.dataDir, "removed", outcome.removed.length);
  for (const { id } of outcome.removed) if (id) holds.remove(settings.dataDir, idKey(id));
  return { ...outcome, survey };
}
