// Prints a diagnosis briefly: one entry for each cause, the gravest first, and only a few of each kind.

import manifest from "../../../package.json" with { type: "json" };
import { describePod } from "../../cni/names.ts";
import { describePort } from "../../cni/ports.ts";
import { GC, GC_ALL, portOf } from "../../doctor/advice.ts";
import type { Diagnosis } from "../../doctor/diagnose.ts";
import { FINDINGS, type Finding, type Note } from "../../doctor/findings.ts";
import { distinct, distinctBy } from "../../host/collections.ts";
import type { Fix } from "../../host/fix.ts";
import { abridge, shortId } from "../../host/text.ts";
import type { NetworkMode } from "../../snapshot/config.ts";
import { indent, type Line, unfolded } from "./layout.ts";

const ENTRIES_PER_KIND = 3;
const LINES_PER_ENTRY = 3;

export const findingJson = ({ details, forwards, ports, isPartial, commands = [], ...finding }: Finding) => ({
  ...finding,
  commands,
});

export function diagnosisJson({ findings, notes }: Diagnosis) {
  return {
    findings: findings.map(findingJson),
    notes: notes.map(({ note, forwards, ports, ...rest }) => ({ code: note, ...rest })),
  };
}

/** The first line of `doctor` and `explain`. `node` is undefined for pasted rules. */
export function headline(verdict: string, node: string | undefined, modes: NetworkMode[] = []): string {
  const mode = distinct(modes.map((each) => each.mode))
    .sort()
    .join(" and ");
  return `${verdict}  (${[node ?? "pasted rules", `ledger ${manifest.version}`, ...(mode ? [`${mode} mode`] : [])].join(", ")})`;
}

/** Undefined if the findings show no dead port. */
export function describeDeadPorts(findings: Finding[]): string | undefined {
  const dead = findings.filter(({ code, isPartial }) => FINDINGS[code].isDeadPort && !isPartial);
  const names = new Set(
    dead.flatMap(({ forwards = [], ports = [] }) => [...forwards.map(portOf), ...ports.map(describePort)]),
  );
  // A port that is dead in both families is named once.
  const ports = [...names].filter((name) => !name.endsWith(" (IPv6)") || !names.has(name.replace(" (IPv6)", "")));
  return ports.length > 0 ? `${abridge(ports, 4, ", ")} ${ports.length === 1 ? "is" : "are"} dead` : undefined;
}

export const fixLine = ({ fix, commands }: Partial<Fix>): Line => (commands ? unfolded(`fix: ${fix}`) : `fix: ${fix}`);

/** Groups the findings that have the same cause. */
export function entriesOf(findings: Finding[]): Finding[][] {
  const causeOf = (finding: Finding) =>
    (FINDINGS[finding.code].isPerOwner && (finding.causedBy ?? finding.id)) ||
    (finding.id ? `${finding.code} ${finding.id} ${finding.fix}` : finding);
  return [...Map.groupBy(findings, causeOf).values()];
}

export function findingLines(findings: Finding[], isVerbose: boolean): Line[] {
  return [...Map.groupBy(entriesOf(findings), ([first]) => first?.code)].flatMap(([code, entries]) => {
    const shown = isVerbose ? entries : entries.slice(0, ENTRIES_PER_KIND);
    const rest = entries.slice(shown.length);
    const fixes = fixesOf(rest.flat());
    return [
      ...shown.flatMap((entry) => entryLines(entry, isVerbose)),
      ...(rest.length > 0
        ? [
            `${code}: ${rest.length} more of this kind, which --verbose lists`,
            ...indent(fixes.length === 1 ? fixes.map(fixLine) : []),
            "",
          ]
        : []),
    ];
  });
}

export function noteLines(notes: Note[], isVerbose: boolean): Line[] {
  return [...Map.groupBy(notes, ({ note }) => note).values()].flatMap((kind) => {
    const shown = isVerbose ? kind : kind.slice(0, ENTRIES_PER_KIND);
    return [
      ...shown.flatMap((note) => [
        `note: ${note.message}`,
        ...indent(isVerbose ? [...whoLines(note), ...note.evidence] : note.evidence.slice(-1)),
      ]),
      ...(kind.length > shown.length ? [`note: ${kind.length - shown.length} more of this kind`] : []),
      "",
    ];
  });
}

/** `ledger gc --all` does all that `ledger gc` does, so it replaces that fix. */
function fixesOf(findings: Finding[]): Fix[] {
  const fixes = distinctBy(findings, ({ fix }) => fix);
  return fixes.filter(({ fix }) => fix !== GC.fix || !fixes.some((other) => other.fix === GC_ALL.fix));
}

function entryLines(entry: Finding[], isVerbose: boolean): Line[] {
  const [first, ...others] = entry;
  if (!first) return [];
  const evidence = isVerbose
    ? distinct(entry.flatMap((each) => each.evidence))
    : first.evidence.filter((line) => !first.details?.includes(line));
  const also = distinct(others.map(({ message }) => message));
  const hidden = isVerbose ? 0 : Math.max(0, also.length - LINES_PER_ENTRY);
  return [
    `${first.code}: ${first.message}`,
    ...indent([
      ...whoLines(first),
      ...evidence,
      ...also.slice(0, also.length - hidden).map((message) => `also: ${message}`),
      ...(hidden > 0 ? [`also: ${hidden} more`] : []),
      ...fixesOf(entry)
        .slice(0, isVerbose ? undefined : LINES_PER_ENTRY)
        .map(fixLine),
    ]),
    "",
  ];
}

const whoLines = ({ pod, id }: Pick<Finding, "pod" | "id">) =>
  pod || id ? [`pod: ${[pod && describePod(pod), id && shortId(id)].filter(Boolean).join(" ")}`] : [];
