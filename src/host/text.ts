// Formats text for terminals and messages, and compares container IDs and versions.

const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** Writes each UTF-16 code unit as a `\uXXXX` escape. */
export const escapeUnits = (text: string) =>
  text
    .split("")
    .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
    .join("");

/** Escapes control characters, because pod names and rule comments come from outside and could control a terminal. */
export const printable = (text: string): string => text.replace(UNPRINTABLE, escapeUnits);

/** Escapes the control characters in JSON and adds a newline, so that it is safe to print and still parses. */
export const printableJson = (json: string): string =>
  `${/[^\n -~]/.test(json) ? json.split("\n").map(printable).join("\n") : json}\n`;

export const jsonLine = (value: unknown, indent?: number): string =>
  printableJson(JSON.stringify(value, undefined, indent));

export const shortId = (id: string): string => asShown(id).slice(0, 12);

export const idStartsWith = (id: string | undefined, prefix: string): boolean =>
  id !== undefined && (id.startsWith(prefix) || asShown(id).startsWith(prefix));

export const count = (amount: number, noun: string): string => `${amount} ${noun}${amount === 1 ? "" : "s"}`;

/** Joins the first `most` items and counts the rest, for a table cell or a sentence. */
export function abridge(items: string[], most: number, separator = ","): string {
  return [...items.slice(0, most), ...(items.length > most ? [`+${items.length - most} more`] : [])].join(separator);
}

/** Whether the first dotted number in `version` is `least` or higher. False if there is no such number. */
export function isAtLeast(version: string, least: string): boolean {
  const numbers = /\d+(\.\d+)+/.exec(version)?.[0].split(".").map(Number);
  const differences = least.split(".").map((part, index) => (numbers?.[index] ?? 0) - Number(part));
  return numbers !== undefined && (differences.find(Boolean) ?? 0) >= 0;
}

/** The ID as the runtime shows it. nerdctl prefixes the ID that it gives to CNI with its containerd namespace. */
const asShown = (id: string) => /-([0-9a-f]{64})$/.exec(id)?.[1] ?? id;

const TIME_UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
] as const;

/** In its two largest units, as `3 min 12 s`. */
export function describeDuration(seconds: number): string {
  let left = Math.max(0, Math.round(seconds));
  const parts = TIME_UNITS.map(([unit, size]) => {
    const amount = Math.floor(left / size);
    left -= amount * size;
    return amount > 0 ? `${amount} ${unit}` : "";
  });
  const largest = parts.findIndex(Boolean);
  return largest < 0
    ? "0 s"
    : parts
        .slice(largest, largest + 2)
        .join(" ")
        .trim();
}
