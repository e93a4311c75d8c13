import { type Family, familyOf } from "../../cni/address.ts";
import { describeForward, expectedForwards, type Forward, forwardsMissing } from "../../cni/ports.ts";
import { chainFingerprint } from "../../firewall/fingerprints.ts";
import { describeTable, type RuleGroup, type RuleReading, reachableForwards } from "../../firewall/rules.ts";
import type { AttachmentRecord } from "../../store/formats.ts";
import { subjectOf } from "../../sweep/outcome.ts";
import type { Survey } from "../../sweep/survey.ts";
import { factsOf, indexBy } from "../../verdict/facts.ts";
import type { Judgement } from "../../verdict/judge.ts";
import type { Finding } from "../findings.ts";

/** What a provably live attachment lacks. */
export interface Shortfall {
  record: AttachmentRecord;
  judgement: Judgement;
  /** What it still has. */
  groups: RuleGroup[];
  /** Whose DNAT rule or jump is gone. */
  forwards: Forward[];
  /** The shared rules that are gone from a table that it uses. */
  gaps: { family: Family; gap: string }[];
}

export async function findShortfalls(survey: Survey, readRules: () => Promise<RuleReading>): Promise<Shortfall[]> {
  const facts = factsOf(survey.evidence);
  const live = survey.judgements
    .filter(({ verdict }) => verdict === "live")
    .flatMap((judgement) => judgement.owner.records.map((record) => ({ record, judgement })))
    .filter(({ record }) => facts.isStanding(record) && (facts.namespaceOf(record)?.pids.length ?? 0) > 0);
  const suspects = shortfallsIn(survey.rules, live);
  // The survey read the rules first, so a pod that was born during it seems to have none.
  return suspects.length === 0 ? [] : shortfallsIn(await readRules(), suspects);
}

export function shortfallsIn(rules: RuleReading, attachments: Pick<Shortfall, "record" | "judgement">[]): Shortfall[] {
  if (rules.failures.length > 0) return [];
  const hostPortGroups = rules.tables.flatMap(({ groups }) => groups.filter(({ purpose }) => purpose === "hostport"));
  const groupsOf = indexBy(hostPortGroups, ({ fingerprint, id }) => [fingerprint ?? id]);
  const wasRead = ({ address }: Forward) => rules.tables.some(({ family }) => family === familyOf(address));

  return attachments.flatMap(({ record, judgement }) => {
    const expected = expectedForwards(record.ports, record.addresses).filter(wasRead);
    const groups = [...groupsOf(chainFingerprint(record.network, record.id)), ...groupsOf(record.id)];
    const forwards = forwardsMissing(expected, reachableForwards(groups));
    const gaps = rules.tables
      .filter((table) => expected.length > 0 && groups.some((group) => describeTable(group) === describeTable(table)))
      .flatMap((table) => table.gaps.map((gap) => ({ family: table.family, gap: `${describeTable(table)}: ${gap}` })));
    return forwards.length + gaps.length > 0 ? { record, judgement, groups, forwards, gaps } : [];
  });
}

export const describeShortfall = ({ forwards, gaps }: Shortfall): string =>
  [...forwards.map(describeForward), ...gaps.map(({ gap }) => gap)].join(", ");

export function missingFinding(shortfall: Shortfall): Finding {
  const { record, judgement } = shortfall;
  return {
    code: "missing",
    ...subjectOf(judgement.owner),
    message: `a live pod's rules are gone: ${describeShortfall(shortfall)}`,
    evidence: [judgement.reason, `its ports were recorded at ${record.time}`],
    fix: "ledger repair",
  };
}
