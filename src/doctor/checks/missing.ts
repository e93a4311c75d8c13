// Rules that live pods have lost.

import { FAMILIES, familyOf } from "../../cni/address.ts";
import { describeForward, expectedForwards } from "../../cni/ports.ts";
import { distinctBy } from "../../host/collections.ts";
import { command, RECREATE_POD } from "../../host/fix.ts";
import { abridge, shortId } from "../../host/text.ts";
import { expectedPortsOf, lostPortsIn } from "../../verdict/lost-ports.ts";
import { nameOf } from "../../verdict/owners.ts";
import { portRulesOf } from "../../verdict/port-rules.ts";
import { subjectOf } from "../../verdict/removal.ts";
import {
  describeMissing,
  type LiveAttachment,
  liveAttachments,
  type MissingRules,
  missingRulesOf,
} from "../../verdict/repair.ts";
import type { Survey } from "../../verdict/survey.ts";
import { describeTable, forwardsOf, whyUnclear } from "../../writers/rules.ts";
import { isByPlugin, PORT_PLUGIN, writerOf } from "../../writers/writers.ts";
import { type CheckResult, type Finding, needing, unchecked } from "../findings.ts";

export const checkMissingRules = needing(["config", "repair"], (survey, { config, repair }) => {
  const attachments = liveAttachments(survey, config.chains);
  const unclear = attachments.flatMap(({ record, judgement }) =>
    FAMILIES.flatMap((family) => {
      const why = whyUnclear(survey.facts.evidence.rules, record, family);
      return why ? unchecked(`the rules of ${nameOf(judgement.owner)}: ${why}`) : [];
    }),
  );
  return [
    ...missingRulesOf(survey, attachments, repair).map(findingOnMissing),
    ...sharedRuleFindings(survey, attachments),
    ...unclear,
  ];
});

/** Checks the rules that a runtime writes itself, without portmap. */
export const checkPublishedPorts = needing(["config", "repair"], (survey, { config, repair }) => {
  const { rules } = survey.facts.evidence;
  // A CRI runtime that writes the rules itself can be configured not to.
  const isSwitchedOff = config.runtimes.some(({ cni }) => cni?.mapsPorts === false);
  const expected = expectedPortsOf(survey).filter(({ writer }) => !(isSwitchedOff && writerOf({ writer }).usesCni));
  return lostPortsIn(repair.laterRules ?? rules, lostPortsIn(rules, expected)).map(
    ({ writer, forwards, isPartial, ...owner }): CheckResult => {
      const lost = abridge(forwards.map(describeForward), 8, ", ");
      const [unknownRule] = rules.tables
        .filter(
          (table) => table.writer === writer && forwards.some(({ address }) => familyOf(address) === table.family),
        )
        .flatMap(({ foreign }) => foreign);
      if (unknownRule)
        return unchecked(`${lost} may be served by a rule that ledger does not understand: ${unknownRule}`);
      return {
        code: "missing",
        forwards,
        isPartial,
        ...subjectOf(owner),
        message: `a live container's rules are gone: ${lost}`,
        evidence: [`no rule of ${writer}'s leads there${isPartial ? ", and only its proxy serves the port" : ""}`],
        ...writerOf({ writer }).howToRestore(owner.id),
      };
    },
  );
});

/**
 * A missing shared rule breaks every port. This reports it for the pods that `missingRulesOf` does not cover, because
 * too little is known about them for a repair.
 */
function sharedRuleFindings(survey: Survey, attachments: LiveAttachment[]): Finding[] {
  const repairable = new Set(attachments.map(({ judgement }) => judgement));
  const findings = portRulesOf(survey).flatMap(({ table, rules }) =>
    rules
      .filter(
        ({ judgement }) =>
          table.missingSharedRules.length > 0 &&
          judgement.verdict !== "stale" &&
          (!isByPlugin(table) || !repairable.has(judgement)),
      )
      .map(
        ({ judgement }): Finding => ({
          code: "missing",
          forwards: forwardsOf(judgement.owner.groups),
          isPartial: !table.missingSharedRules.some(cutsOffOutside),
          ...subjectOf(judgement.owner),
          message: `a rule that every hostPort needs is gone from ${describeTable(table)}: ${table.missingSharedRules.join(", ")}`,
          evidence: [judgement.reason],
          ...writerOf(table).howToRestore(),
        }),
      ),
  );
  return distinctBy(findings, ({ id, message }) => `${id} ${message}`);
}

export function findingOnMissing(missing: MissingRules): Finding {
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
      message: `a live pod's rules were removed by a forced gc, and are not restored automatically: ${lacking}`,
      ...command`ledger undo ${shortId(record.id)}`,
    };
  }
  const fix = blockedBy ? RECREATE_POD : PORT_PLUGIN.howToRestore(record.id);
  const isCutOff = missing.missingSharedRules.length + missing.unforwarded.length > 0;
  const forwards = isCutOff ? expectedForwards(record.ports, record.addresses) : missing.forwards;
  return {
    code: "missing",
    ...about,
    forwards,
    isPartial:
      missing.forwards.length + missing.unforwarded.length === 0 &&
      !missing.missingSharedRules.some(({ rule }) => cutsOffOutside(rule)),
    message: `a live pod's rules are gone: ${lacking}${blockedBy ? `, and ${blockedBy.reason}` : ""}`,
    ...fix,
  };
}

/** The shared rules for the output hook and for masquerading serve only clients on the node itself. */
const cutsOffOutside = (missingRule: string) => !/output|postrouting|masq|mark/i.test(missingRule);
