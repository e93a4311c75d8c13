// Prints what `explain` has found: the verdict, the cause and the fix first, and then what they rest on.

import { describePort, type HostPort } from "../../cni/ports.ts";
import type { Diagnosis } from "../../doctor/diagnose.ts";
import type { Note } from "../../doctor/findings.ts";
import type { FlowCount } from "../../netfilter/conntrack.ts";
import type { NetworkMode } from "../../snapshot/config.ts";
import type { PortClaim } from "../../snapshot/paste/claims.ts";
import type { TracedRequest } from "../../snapshot/traces.ts";
import type { JournalEntry } from "../../store/formats.ts";
import type { Judgement } from "../../verdict/judge.ts";
import { nameOf } from "../../verdict/owners.ts";
import type { PortRules } from "../../verdict/port-rules.ts";
import { describeDeadPorts, findingLines, headline, noteLines } from "./findings.ts";
import { indent, type Line } from "./layout.ts";
import { ownerLines } from "./owners.ts";
import { flowLines, pathLines, verdictOn } from "./paths.ts";
import { claimLines, portRuleLines } from "./port-rules.ts";
import { historyTable } from "./results.ts";
import { firstOf } from "./text.ts";

const HISTORY_SHOWN = { brief: 5, verbose: 20 };

export interface Explanation {
  /** What the operator typed. */
  subject: string;
  from?: string;
  /** Undefined for pasted rules. */
  nodeName?: string;
  modes?: NetworkMode[];
  diagnosis: Diagnosis;
  paths: TracedRequest[];
  /** Some rules could not be followed. */
  isIncomplete: boolean;
  serviceNames: string[];
  serviceLines: Line[];
  /** A sentence for each process that has one of the ports on the host. */
  holders: string[];
  flows: FlowCount[];
  /** Set if the subject is a port. */
  port?: HostPort;
  /** Undefined if the subject is only a Service. */
  portRules?: PortRules[];
  claims?: PortClaim[];
  judgements: Judgement[];
  history?: JournalEntry[];
}

export function explanationLines(explanation: Explanation, isVerbose: boolean): Line[] {
  const { subject, diagnosis, paths, port, portRules, claims = [], history } = explanation;
  const holders = explanation.holders.filter(
    (line) => !diagnosis.findings.some(({ evidence }) => evidence.includes(line)),
  );
  const verdict = verdictIn(explanation);
  const isShownByPath = ({ note, ports }: Note) =>
    !ports && paths.length > 0 && (note === "cannot-tell" || note === "partly-open");
  const ruleParagraphs = (portRules ?? []).map((onPort) => portRuleLines(onPort, paths, isVerbose));
  return [
    headline(verdict, explanation.nodeName, explanation.modes),
    "",
    ...findingLines(diagnosis.findings, isVerbose),
    ...noteLines(
      diagnosis.notes.filter((note) => !isShownByPath(note)),
      isVerbose,
    ),
    ...pathLines(paths, isVerbose, [verdict, ...diagnosis.findings.map(({ fix }) => fix)]),
    ...explanation.serviceLines,
    ...(holders.length > 0 ? [...firstOf(holders, isVerbose), ""] : []),
    ...flowLines(explanation.flows, isVerbose),
    ...firstOf(ruleParagraphs, isVerbose).flat(),
    ...(port ? claimLines(describePort(port), claims) : []),
    ...(portRules?.length === 0 && !explanation.isIncomplete ? [`No hostPort rule matches ${subject}.`] : []),
    ...explanation.judgements.flatMap((judgement) => ownerLines(judgement, isVerbose)),
    ...(history ? historyLines(history, isVerbose) : []),
  ];
}

function verdictIn({
  subject,
  from,
  diagnosis,
  paths,
  isIncomplete,
  serviceNames,
  port,
  judgements,
}: Explanation): string {
  const dead = describeDeadPorts(diagnosis.findings);
  if (dead) return from ? `${dead} for ${from}` : dead;
  const ofPaths = verdictOn(paths);
  if (ofPaths) return ofPaths;
  if (isIncomplete) return `ledger cannot tell where ${subject} leads`;
  const [service] = serviceNames;
  if (service)
    return `${subject} is ${service.endsWith(subject.toLowerCase()) ? "a Service" : `an address of ${service}`}`;
  const [only, ...more] = judgements;
  return only && more.length === 0 && !port
    ? `${nameOf(only.owner)} is ${only.verdict}`
    : `${subject} has no path on this node`;
}

function historyLines(history: JournalEntry[], isVerbose: boolean): Line[] {
  const shown = history.slice(-(isVerbose ? HISTORY_SHOWN.verbose : HISTORY_SHOWN.brief));
  return [
    "",
    history.length > shown.length ? `History, the last ${shown.length} of ${history.length} entries:` : "History:",
    ...indent([shown.length > 0 ? historyTable(shown) : "none in the journal"]),
  ];
}
