// All output passes through here, and so through `printable`.

import { styleText } from "node:util";
import { distinct } from "../../host/collections.ts";
import { type Failure, messageOf } from "../../host/failure.ts";
import { jsonLine, printable } from "../../host/text.ts";
import { EXIT } from "../command.ts";
import type { CommandIo } from "../context.ts";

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

export interface Report {
  json: object;
  lines(): string[];
  /** Beside those in the context's own log. */
  problems?: Failure[];
  warnings?: Failure[];
}

/** Prints a command's result, and returns its exit status. */
export function report({ flags, stdio, failures }: CommandIo, { json, lines, ...troubles }: Report): number {
  const problems = distinct([...(failures?.problems ?? []), ...(troubles.problems ?? [])].map(messageOf));
  const warnings = distinct([...(failures?.warnings ?? []), ...(troubles.warnings ?? [])].map(messageOf));
  if (flags.json) stdio.out(jsonLine({ ...json, problems, warnings }, 2));
  else stdio.out((stdio.wantsColour() ? coloured : String)(asText(lines())));
  stdio.err(
    asText([...warnings.map((text) => `ledger: warning: ${text}`), ...problems.map((text) => `ledger: ${text}`)]),
  );
  return problems.length > 0 ? EXIT.trouble : EXIT.ok;
}

const LINES_OF_A_KIND = 10;

/** Without `--verbose`, only the first of many lines. */
export const firstOf = (lines: string[], isVerbose = false): string[] =>
  isVerbose || lines.length <= LINES_OF_A_KIND + 1
    ? lines
    : [...lines.slice(0, LINES_OF_A_KIND), `and ${lines.length - LINES_OF_A_KIND} more, which --verbose lists`];

/** Each pattern is tied to a place in our own layout: a line's start, or a whole cell of a table. */
const COLOURS: [RegExp, Parameters<typeof styleText>[0]][] = [
  [/^(note|unchecked):|(?<= {2})unsure(?= {2})/gm, "yellow"],
  [/^[a-z]+(-[a-z]+)*:|(?<= {2})stale(?= {2})/gm, "red"],
  [/^No findings\.|(?<= {2})live(?= {2})|^\S+ now reaches .*/gm, "green"],
  [/(?<=^ {2}fix: ).*/gm, "bold"],
];

/** For text that is already printable, so that no escape in it is anybody's but ours. */
const coloured = (text: string): string =>
  COLOURS.reduce(
    (sofar, [pattern, colour]) =>
      sofar.replace(pattern, (match) => styleText(colour, match, { validateStream: false })),
    text,
  );
