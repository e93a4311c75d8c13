import { FAMILIES } from "../../cni/address.ts";
import { shortId } from "../../host/text.ts";
import { nameOf } from "../../verdict/owners.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { describeMissing, liveAttachments, type MissingRules } from "../../verdict/repair.ts";
import { whyUnclear } from "../../writers/rules.ts";
import type { Finding } from "../findings.ts";
import { needing } from "../snapshot.ts";

export const checkMissingRules = needing(["config", "missingRules"], (survey, { config, missingRules }) => {
  const unclear = liveAttachments(survey, config.chains, () => undefined).flatMap(({ record, judgement }) =>
    FAMILIES.flatMap((family) => {
      const why = whyUnclear(survey.facts.evidence.rules, record, family);
      return why ? { unchecked: `the rules of ${nameOf(judgement.owner)}: ${why}` } : [];
    }),
  );
  return [...missingRules.map(findingOn), ...unclear];
});

function findingOn(missing: MissingRules): Finding {
  const { record, judgement, blockedBy } = missing;
  const about = {
    ...subjectOf(judgement.owner),
    evidence: [judgement.reason, `its ports were recorded at ${record.time}`, ...(blockedBy ? [blockedBy.reason] : [])],
  };
  const lacking = describeMissing(missing);
  if (blockedBy?.code === "forced") {
    return {
      code: "held",
      ...about,
      message: `a forced gc keeps a live pod's rules away: ${lacking}`,
      fix: `ledger undo ${shortId(record.id)}`,
    };
  }
  const fix = blockedBy ? "delete the pod, so that it is made anew" : "ledger repair";
  return { code: "missing", ...about, message: `a live pod's rules are gone: ${lacking}`, fix };
}
