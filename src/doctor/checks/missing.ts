import { shortId } from "../../host/text.ts";
import { findShortfalls } from "../../sweep/repair.ts";
import { subjectOf } from "../../verdict/owners.ts";
import { describeShortfall, type Shortfall } from "../../verdict/repair.ts";
import type { Check, Finding } from "../findings.ts";

export const checkMissingRules: Check = async (survey, env) => (await findShortfalls(env, survey)).map(findingOn);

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
