// Prints a diagnosis briefly: one entry for each cause, the gravest first, and only a few of each kind.

import { describePod } from "../../cni/names.ts";
import { FINDINGS, type Finding, type Note } from "../../doctor/findings.ts";
import { distinct } from "../../host/collections.ts";
import { shortId } from "../../host/text.ts";
import { indent } from "./text.ts";

const ENTRIES_PER_KIND = 3;
const LINES_PER_ENTRY = 3;

/** Groups the findings that have the same cause. */
export function entriesOf(findings: Finding[]): Finding[][] {
  const causeOf = (finding: Finding) =>
    (FINDINGS[finding.code].isPerOwner && (finding.causedBy ?? finding.id)) ||
    (finding.id ? `${finding.code} ${finding.id} ${finding.fix}` : finding);
  return [...Map.groupBy(findings, causeOf).values()];
}

export function findingLines(findings: Finding[], isVerbose: boolean): string[] {
  return [...Map.groupBy(entriesOf(findings), ([first]) => first?.code)].flatMap(([code, entries]) => {
    const shown = isVerbose ? entries : entries.slice(0, ENTRIES_PER_KIND);
    const rest = entries.slice(shown.length);
    const fixes = fixesOf(rest.flat());
    return [
      ...shown.flatMap((entry) => entryLines(entry, isVerbose)),
      ...(rest.length > 0
        ? [
            `${code}: ${rest.length} more of this kind, which --verbose lists`,
            ...(fixes.length === 1 ? [`  fix: ${fixes[0]}`] : []),
            "",
          ]
        : []),
    ];
  });
}

export function noteLines(notes: Note[], isVerbose: boolean): string[] {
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
function fixesOf(findings: Finding[]): string[] {
  const fixes = distinct(findings.map(({ fix }) => fix));
  return fixes.filter((fix) => fix !== "ledger gc" || !fixes.includes("ledger gc --all"));
}

function entryLines(entry: Finding[], isVerbose: boolean): string[] {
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
        .map((fix) => `fix: ${fix}`),
    ]),
    "",
  ];
}

const whoLines = ({ pod, id }: Pick<Finding, "pod" | "id">) =>
  pod || id ? [`pod: ${[pod && describePod(pod), id && shortId(id)].filter(Boolean).join(" ")}`] : [];
