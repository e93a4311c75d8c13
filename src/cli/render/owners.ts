// How owners, and the survey that found them, are shown.

import { describePod } from "../../cni/args.ts";
import { describePort } from "../../cni/ports.ts";
import { handleOf } from "../../doctor/findings.ts";
import { describeTable, forwardsOf } from "../../firewall/rules.ts";
import { isFromElsewhere } from "../../host/clock.ts";
import { count, distinct } from "../../host/text.ts";
import { describeRuntime } from "../../runtimes/sandbox.ts";
import type { Removal } from "../../store/formats.ts";
import type { Survey } from "../../sweep/survey.ts";
import { type Judgement, VERDICTS } from "../../verdict/judge.ts";
import { abridge, table } from "./text.ts";

const portsOf = ({ owner }: Judgement) => distinct(forwardsOf(owner.groups).map(describePort));

export function ownerTable(judgements: Judgement[]): string[] {
  if (judgements.length === 0) return [];
  const rows = judgements
    .toSorted((a, b) => VERDICTS.indexOf(a.verdict) - VERDICTS.indexOf(b.verdict))
    .map((judgement) => {
      const { owner, verdict, reason } = judgement;
      return [
        owner.pod ? describePod(owner.pod) : "",
        handleOf(owner),
        owner.network ?? "",
        abridge(portsOf(judgement), 4),
        abridge(owner.addresses, 2),
        verdict,
        owner.held ? `held by ledger undo; ${reason}` : reason,
      ];
    });
  return [...table([["POD", "ID", "NETWORK", "PORTS", "TARGET", "VERDICT", "REASON"], ...rows]), ""];
}

export function ownerJson({ owner, verdict, reason, testimony }: Judgement) {
  const { id, network, pod, addresses, held, groups } = owner;
  return {
    id,
    network,
    pod,
    verdict,
    reason,
    held,
    addresses,
    forwards: forwardsOf(groups),
    chains: distinct(groups.flatMap(({ chain }) => chain ?? [])),
    leases: owner.leases.map(({ address }) => address),
    evidence: testimony.map(({ witness, says, reason }) => ({ witness, says, reason })),
  };
}

export const testimonyLines = ({ testimony }: Judgement): string[] =>
  table(testimony.map(({ witness, says, reason }) => [witness, says, reason]));

export function removalLines({ cuts, leases }: Removal): string[] {
  return [
    ...cuts.flatMap((cut) => [
      ...cut.rules.map(({ text }) => `${describeTable(cut)}: ${text}`),
      ...(cut.dropsChain ? [`${describeTable(cut)}: the chain ${cut.dropsChain}`] : []),
    ]),
    ...leases.map(({ network, address }) => `host-local: the lease of ${address} in ${network}`),
  ];
}

export function lookedAt({ rules, evidence }: Survey) {
  return {
    tables: rules.tables.map(({ backend, family, groups }) => ({
      backend,
      family,
      rules: groups.flatMap((group) => group.rules).length,
    })),
    records: evidence.records.length,
    leases: evidence.leases.length,
    cachedResults: evidence.cache.length,
    namespaces: evidence.view.namespaces.length,
    partialView: evidence.view.partial,
    runtimes: evidence.runtimes.map((answer) => {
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

export function lookedAtLines(survey: Survey): string[] {
  const { tables, records, leases, cachedResults, namespaces, partialView } = lookedAt(survey);
  const runtimes = survey.evidence.runtimes.map(
    (answer) =>
      `${describeRuntime(answer)} (${answer.outcome === "listed" ? count(answer.sandboxes.length, "container") : answer.why})`,
  );
  const backends = [...Map.groupBy(tables, ({ backend }) => backend)].map(
    ([backend, own]) => `${backend} (${own.map(({ family, rules }) => `${family}: ${rules}`).join(", ")})`,
  );
  return [
    "Looked at:",
    ...table([
      ["  pod rules", backends.join(", ") || "none could be read"],
      ["  on disk", `${count(records, "record")}, ${count(leases, "lease")}, ${count(cachedResults, "cached result")}`],
      ["  namespaces", `${namespaces}${partialView ? `, a partial view: ${partialView}` : ""}`],
      ["  runtimes", runtimes.join(", ") || "none"],
    ]),
  ];
}

export function surveyProblems({ rules, problems }: Survey): string[] {
  return [...rules.failures.map(({ why }) => why), ...problems];
}

export function surveyWarnings({ ledger, evidence }: Survey): string[] {
  const elsewhere = ledger.files.filter(
    (file) => file.state === "good" && isFromElsewhere(file.record, evidence.now),
  ).length;
  return elsewhere > 0
    ? [`${count(elsewhere, "record")} came from another network namespace; is this the node's own?`]
    : [];
}
