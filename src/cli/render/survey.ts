// The "Looked at" part of a command's output: which sources were read, and how much each held.

import { Failure, okValue } from "../../host/failure.ts";
import { count } from "../../host/text.ts";
import { describeRuntime } from "../../runtimes/runtime.ts";
import { type Facts, nodeBlindSpot } from "../../verdict/facts.ts";
import type { Survey } from "../../verdict/survey.ts";
import { describeBackend, writerShown } from "../../writers/rules.ts";
import { indent, type Line, table } from "./layout.ts";

export function lookedAt({ facts }: Survey) {
  return {
    tables: facts.evidence.rules.tables.map(({ writer, backend, family, groups }) => ({
      writer: writerShown(writer),
      backend,
      family,
      rules: groups.flatMap((group) => group.rules).length,
    })),
    records: facts.records.length,
    leases: facts.leases.length,
    cachedResults: facts.cache.length,
    // Plus one for the host's own namespace.
    namespaces: facts.view ? facts.namespaces.length + 1 : 0,
    partialView: nodeBlindSpot(facts)?.reason,
    runtimes: answersOf(facts).map((answer) => {
      const { runtime, socket, outcome } = answer;
      return {
        runtime,
        socket,
        outcome,
        ...(answer.outcome === "listed" ? { containers: answer.sandboxes.length } : { why: answer.why }),
      };
    }),
  };
}

export function lookedAtLines(survey: Survey): Line[] {
  const { tables, records, leases, cachedResults, namespaces, partialView } = lookedAt(survey);
  const runtimes = answersOf(survey.facts).map(
    (answer) =>
      `${describeRuntime(answer)} (${answer.outcome === "listed" ? count(answer.sandboxes.length, "container") : answer.why})`,
  );
  const backends = [...Map.groupBy(tables, describeBackend)].map(
    ([backend, ofBackend]) => `${backend} (${ofBackend.map(({ family, rules }) => `${family}: ${rules}`).join(", ")})`,
  );
  return [
    "Looked at:",
    ...indent([
      table([
        ["pod rules", backends.join(", ") || "none could be read"],
        ["on disk", `${count(records, "record")}, ${count(leases, "lease")}, ${count(cachedResults, "cached result")}`],
        ["namespaces", `${namespaces}${partialView ? `, a partial view: ${partialView}` : ""}`],
        ["runtimes", runtimes.join(", ") || "none"],
      ]),
    ]),
  ];
}

export function surveyWarnings({ facts: { elsewhere } }: Survey): Failure[] {
  const message = `${count(elsewhere.length, "record")} came from another network namespace; is this the node's own?`;
  return elsewhere.length > 0 ? [new Failure("other-netns", message)] : [];
}

const answersOf = ({ evidence }: Facts) => okValue(evidence.runtimes) ?? [];
