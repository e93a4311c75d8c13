// Reports what the survey could not read or see. The rules and leases of the affected pods may or may not be correct.

import { distinct } from "../../host/collections.ts";
import { messageOf, okValue } from "../../host/failure.ts";
import { advice } from "../../host/fix.ts";
import { count } from "../../host/text.ts";
import { describeRuntime } from "../../runtimes/runtime.ts";
import { readFailures } from "../../verdict/survey.ts";
import { type Finding, type Note, needing, unchecked } from "../findings.ts";

const RULES_SHOWN = 3;

export const checkSources = needing([], (survey) => {
  const { evidence, elsewhere } = survey.facts;
  const blindSpots = survey.judgements.flatMap(
    ({ verdict, blindSpot, uses }) =>
      (verdict !== "stale" && !uses.some(({ state }) => state === "served") && blindSpot) || [],
  );
  const unread = [
    ...readFailures(survey).map(messageOf),
    ...(evidence.runtimes?.ok === false ? [`cannot ask the runtimes: ${evidence.runtimes.error.message}`] : []),
    ...blindSpots.map(({ reason }) => `some pods: ${reason}`),
    ...(elsewhere.length > 0
      ? [`${elsewhere.length} of the records: they were made in another network namespace`]
      : []),
  ];
  const unreachable = (okValue(evidence.runtimes) ?? [])
    .filter((answer) => answer.outcome === "failed")
    .map(
      (answer): Finding => ({
        code: "runtime-unreachable",
        message: `${describeRuntime(answer)} does not answer`,
        evidence: [answer.why],
        ...advice("start the runtime, or name the right socket with --runtime-endpoint"),
      }),
    );
  const notUnderstood = [...Map.groupBy(evidence.rules.tables, ({ writer }) => writer)]
    .map(([writer, tables]) => ({ writer, rules: distinct(tables.flatMap(({ foreign }) => foreign)) }))
    .filter(({ rules }) => rules.length > 0)
    .map(
      ({ writer, rules }): Note => ({
        note: "unknown-rule",
        message: `ledger does not understand ${count(rules.length, "rule")} among ${writer}'s, and never removes such rules`,
        evidence: rules.slice(0, RULES_SHOWN),
      }),
    );
  return [...unread.map(unchecked), ...unreachable, ...notUnderstood];
});
