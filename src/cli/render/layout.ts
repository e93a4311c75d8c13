// Lays out lines of text. On a terminal they are folded to its width, but never inside a command. In a pipe nothing is
// folded. All text passes through `printable` here, which escapes control characters.

import stringWidth from "string-width";
import wrapAnsi from "wrap-ansi";
import { printable } from "../../host/text.ts";

export type Line = string | { indent: string; rows: string[][] } | { indent: string; unfolded: string };

const STEP = "  ";
const GAP = "  ";
/** A table's last column moves to a line of its own if it would get less room than this. */
const MIN_LAST_COLUMN = 24;

/** A command within a sentence: in quotes, or after a colon at the end. */
const COMMAND =
  /"[a-z][^"\\]*"|`[^`]*`|(?<=; fix: ).*|(?<=(?<!Usage): )(?:sudo )?ledger (?:gc|list|undo|doctor|explain)\b.*/g;
/** Stands for a space at which a line must not be folded. */
const FIXED_SPACE = "\uE000";

export const table = (rows: string[][]): Line => ({ indent: "", rows });

/** A line that holds a command, which must survive being copied. */
export const unfolded = (text: string): Line => ({ indent: "", unfolded: text });

export const indent = (lines: Line[]): Line[] =>
  lines.map((line) => (typeof line === "string" ? STEP + line : { ...line, indent: STEP + line.indent }));

export function asText(lines: Line[], width = Number.POSITIVE_INFINITY): string {
  const laidOut = lines.flatMap((line) => {
    if (typeof line !== "string")
      return "rows" in line ? tableLines(line.rows, line.indent, width) : line.indent + printable(line.unfolded);
    const text = line.split("\t").map(printable).join("\t");
    const lead = text.slice(0, text.length - text.trimStart().length);
    return fold(lead, text.trimStart(), lead + STEP + STEP, width);
  });
  return laidOut.map((line) => `${line}\n`).join("");
}

/** `lead` begins the first line, and `hanging` each further one. */
function fold(lead: string, text: string, hanging: string, width: number): string[] {
  if (width === Number.POSITIVE_INFINITY || stringWidth(lead + text) <= width) return [lead + text];
  const wrapped = (words: string, start: string) => wrapAnsi(words, width - stringWidth(start)).split("\n");
  const words = text.replace(COMMAND, (command) => command.replaceAll(" ", FIXED_SPACE));
  const [first = "", ...others] = wrapped(words, lead);
  const rest = others.length > 0 ? wrapped(others.join(" "), hanging) : [];
  return [lead + first, ...rest.map((line) => hanging + line)].map((line) => line.replaceAll(FIXED_SPACE, " "));
}

/** Columns that do not fit go on further lines of each row, where they are aligned too. */
function tableLines(rows: string[][], margin: string, width: number): string[] {
  const cells = rows.map((row) => row.map((cell) => printable(cell) || "-"));
  const widths: number[] = [];
  for (const row of cells)
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, stringWidth(cell));
  const nextMargin = margin + STEP + STEP;
  let used = margin.length;
  const startsLine = widths.map((columnWidth, column) => {
    const needed = column === widths.length - 1 ? Math.min(columnWidth, MIN_LAST_COLUMN) : columnWidth;
    const starts = column > 0 && used + needed > width;
    used = (starts ? nextMargin.length : used) + columnWidth + GAP.length;
    return starts;
  });
  return cells.flatMap((row) => {
    const lines = [];
    let lead = margin;
    for (const [column, cell] of row.entries()) {
      if (startsLine[column]) {
        lines.push(lead.trimEnd());
        lead = nextMargin;
      }
      if (column === row.length - 1) lines.push(...fold(lead, cell, " ".repeat(stringWidth(lead)), width));
      else lead += cell + " ".repeat((widths[column] ?? 0) - stringWidth(cell)) + GAP;
    }
    return lines;
  });
}
