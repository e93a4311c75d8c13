// What the survey could not see. Whether those pods' rules and leases are in order is open.

import { contentOf } from "../../host/reading.ts";
import { describeRuntime } from "../../runtimes/runtime.ts";
import { readFailures } from "../../verdict/inquiry.ts";
import type { Finding } from "../findings.ts";
import { needing } from "../snapshot.ts";

export const checkSources = needing([], (survey) => {
  const { evidence, elsewhere } = survey.facts;
  const unseen = survey.judgements.flatMap(
    ({ verdict, blindSpot, uses }) =>
      (verdict !== "stale" && !uses.some(({ state }) => state === "served") && blindSpot) || [],
  );
  const unchecked = [
    ...readFailures(survey).map(({ reason }) => reason),
    ...(evidence.runtimes.state === "failed" ? [`cannot ask the runtimes: ${evidence.runtimes.why}`] : []),
    ...unseen.map(({ reason }) => `some pods: ${reason}`),
    ...(elsewhere.length > 0
      ? [`${elsewhere.length} of the records: they were made in another network namespace`]
      : []),
  ];
  const unreachable = (contentOf(evidence.runtimes) ?? [])
    .filter((answer) => answer.outcome === "failed")
    .map(
      (answer): Finding => ({
        code: "runtime-unreachable",
        message: `${describeRuntime(answer)} does not answer`,
        evidence: [answer.why],
        fix: "start the runtime, or name the right socket with --runtime-endpoint",
      }),
    );
  return [...unchecked.map((why) => ({ unchecked: why })), ...unreachable];
});
