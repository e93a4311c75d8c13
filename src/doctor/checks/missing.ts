import { FAMILIES } from "../../cni/address.ts";
import { whyUnclear } from "../../firewall/rules.ts";
import { shortId } from "../../host/text.ts";
import { findShortfalls } from "../../sweep/repair.ts";
import { nameOf, subjectOf } from "../../verdict/owners.ts";
import { describeShortfall, liveAttachments, type Shortfall } from "../../verdict/repair.ts";
import type { Check, Finding } from "../findings.ts";

export const checkMissingRules: Check = async (survey, env) => {
  const unclear = liveAttachments(survey, env.cni().chains, () => undefined).flatMap(({ record, judgement }) =>
    FAMILIES.flatMap((family) => {
      const why = whyUnclear(survey.facts.evidence.rules, record, family);
      return why ? { unchecked: `the rules of ${nameOf(judgement.owner)}: ${why}` } : [];
    }),
  );
  return [...(await findShortfalls(env, survey)).map(findingOn), ...unclear];
};

function findingOn(shortfall: Shortfall): Finding {
  const { record, judgement, bar } = shortfall;
  const about = {
    ...subjectOf(judgement.owner),
    evidence: [judgement.reason, `its ports were recorded at ${record.time}`, ...(bar ? [bar.reason] : [])],
  };
  const lacking = describeShortfall(shortfall);
  if (bar?.code === "forced") {
    return {
      code: "held",
      ...about,
      message: `a forced gc keeps a live pod's rules away: ${lacking}`,
      fix: `ledger undo ${shortId(record.id)}`,
    };
  }
  const fix = bar ? "delete the pod, so that it is made anew" : "ledger repair";
  return { code: "missing", ...about, message: `a live pod's rules are gone: ${lacking}`, fix };
}
