// Prints a command's output, as JSON or as text.

import { styleText } from "node:util";
import { distinct } from "../../host/collections.ts";
import { type Failure, messageOf } from "../../host/failure.ts";
import type { Stdio } from "../../host/stdio.ts";
import { jsonLine } from "../../host/text.ts";
import { EXIT } from "../command.ts";
import type { CommandIo } from "../context.ts";
import { asText, type Line } from "./layout.ts";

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
  lines(): Line[];
  /** Printed after the problems in the context's own log. */
  problems?: Failure[];
  warnings?: Failure[];
}

export function print(stdio: Stdio, lines: Line[]): void {
  const text = asText(lines, stdio.columns("stdout"));
  stdio.out(stdio.wantsColour() ? coloured(text) : text);
}

export const printError = (stdio: Stdio, lines: Line[]): void => stdio.err(asText(lines, stdio.columns("stderr")));

/** Prints a command's result, and returns its exit status. */
export function report({ flags, stdio, failures }: CommandIo, { json, lines, ...extra }: Report): number {
  const problems = distinct([...(failures?.problems ?? []), ...(extra.problems ?? [])].map(messageOf));
  const warnings = distinct([...(failures?.warnings ?? []), ...(extra.warnings ?? [])].map(messageOf));
  if (flags.json) stdio.out(jsonLine({ ...json, problems, warnings }, 2));
  else print(stdio, lines());
  printError(stdio, [
    ...warnings.map((text) => `ledger: warning: ${text}`),
    ...problems.map((text) => `ledger: ${text}`),
  ]);
  return problems.length > 0 ? EXIT.trouble : EXIT.ok;
}

/** Without `--verbose`, only the first of many lines. */
export const firstOf = <Item>(lines: Item[], isVerbose = false): (Item | string)[] =>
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
