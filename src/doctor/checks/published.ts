import { familyOf } from "../../cni/address.ts";
import { describeForward } from "../../cni/ports.ts";
import { abridge } from "../../host/text.ts";
import { lostIn, owedForwards } from "../../verdict/published.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { writerOf } from "../../writers/writers.ts";
import { needing } from "../check.ts";
import { type CheckResult, unchecked } from "../findings.ts";

export const checkPublishedPorts = needing(["config", "repair"], (survey, { config, repair }) => {
  const { rules } = survey.facts.evidence;
  // A CRI runtime that writes the rules itself can be told not to.
  const isSwitchedOff = config.runtimes.some(({ cni }) => cni?.mapsPorts === false);
  const owed = owedForwards(survey).filter(({ writer }) => !(isSwitchedOff && writerOf({ writer }).usesCni));
  return lostIn(repair.laterRules ?? rules, lostIn(rules, owed)).map(({ writer, forwards, ...owner }): CheckResult => {
    const lost = abridge(forwards.map(describeForward), 8, ", ");
    const [stranger] = rules.tables
      .filter((table) => table.writer === writer && forwards.some(({ address }) => familyOf(address) === table.family))
      .flatMap(({ foreign }) => foreign);
    if (stranger) return unchecked(`${lost} may be served by a rule that ledger does not understand: ${stranger}`);
    return {
      code: "missing",
      forwards,
      ...subjectOf(owner),
      message: `a live container's rules are gone: ${lost}`,
      evidence: [`no rule of ${writer}'s leads there`],
      fix: writerOf({ writer }).howToRestore(owner.id),
    };
  });
});
