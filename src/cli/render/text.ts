// Lays out and prints a command's output. All text passes through `printable` here, which escapes control characters.

import { styleText } from "node:util";
import { distinct } from "../../host/collections.ts";
import { type Failure, messageOf } from "../../host/failure.ts";
import { jsonLine, printable } from "../../host/text.ts";
import { EXIT } from "../command.ts";
import type { CommandIo } from "../context.ts";

const LINES_OF_A_KIND = 10;

/** Each pattern matches only at a fixed place in the layout: the start of a line, or a whole cell of a table. */
const COLOURS: [RegExp, Parameters<typeof styleText>[0]][] = [
  [/^(note|unchecked):|(?<= {2})unsure(?= {2})/gm, "yellow"],
  [/^[a-z]+(-[a-z]+)*:|(?<= {2})stale(?= {2})/gm, "red"],
  [/^No findings\.|(?<= {2})live(?= {2})|^\S+ now reaches .*/gm, "green"],
  [/(?<=^ {2}fix: ).*/gm, "bold"],
];

export interface Report {
  json: object;
  lines(): string[];
  /** Printed after the problems in the context's own log. */
  problems?: Failure[];
  warnings?: Failure[];
}

export function table(rows: string[][]): string[] {
  const cells = rows.map((row) => row.map((cell) => printable(cell) || "-"));
  const widths: number[] = [];
  for (const row of cells)
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  return cells.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join("  ")
      .trimEnd(),
  );
}

export const indent = (lines: string[]): string[] => lines.map((line) => `  ${line}`);

export const asText = (lines: string[]): string =>
  lines.map((line) => `${line.split("\t").map(printable).join("\t")}\n`).join("");

/** Prints a command's result, and returns its exit status. */
export function report({ flags, stdio, failures }: CommandIo, { json, lines, ...extra }: Report): number {
  const problems = distinct([...(failures?.problems ?? []), ...(extra.problems ?? [])].map(messageOf));
  const warnings = distinct([...(failures?.warnings ?? []), ...(extra.warnings ?? [])].map(messageOf));
  if (flags.json) stdio.out(jsonLine({ ...json, problems, warnings }, 2));
  else stdio.out(stdio.wantsColour() ? coloured(asText(lines())) : asText(lines()));
  stdio.err(
    asText([...warnings.map((text) => `ledger: warning: ${text}`), ...problems.map((text) => `ledger: ${text}`)]),
  );
  return problems.length > 0 ? EXIT.trouble : EXIT.ok;
}

/** Without `--verbose`, only the first of many lines. */
export const firstOf = (lines: string[], isVerbose = false): string[] =>
  isVerbose || lines.length <= LINES_OF_A_KIND + 1
    ? lines
    : [...lines.slice(0, LINES_OF_A_KIND), `and ${lines.length - LINES_OF_A_KIND} more, which --verbose lists`];

/** `text` must have passed through `printable`, so that the result has no escape sequences but these colours. */
const coloured = (text: string): string =>
  COLOURS.reduce(
    (soFar, [pattern, colour]) =>
      soFar.replace(pattern, (match) => styleText(colour, match, { validateStream: false })),
    text,
  );
