export const escapeUnits = (text: string) =>
  text
    .split("")
    .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
    .join("");

const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** Pod names and rule comments come from outside, and must not drive a terminal. */
export const printable = (text: string): string => text.replace(UNPRINTABLE, escapeUnits);

/** JSON that is as safe to `cat` as it is to parse. */
export const printableJson = (json: string): string =>
  `${/[^\n -~]/.test(json) ? json.split("\n").map(printable).join("\n") : json}\n`;

export const jsonLine = (value: unknown, indent?: number): string =>
  printableJson(JSON.stringify(value, undefined, indent));

/** nerdctl gives CNI its containerd namespace ahead of the ID that it shows. */
const asShown = (id: string) => /-([0-9a-f]{64})$/.exec(id)?.[1] ?? id;

export const shortId = (id: string): string => asShown(id).slice(0, 12);

export const idStartsWith = (id: string | undefined, prefix: string): boolean =>
  id !== undefined && (id.startsWith(prefix) || asShown(id).startsWith(prefix));

export const count = (amount: number, noun: string): string => `${amount} ${noun}${amount === 1 ? "" : "s"}`;

/** The first few, for a table cell or a sentence. */
export function abridge(items: string[], most: number, separator = ","): string {
  return [...items.slice(0, most), ...(items.length > most ? [`+${items.length - most} more`] : [])].join(separator);
}

/** Compares the first dotted number in `version`. False if it has none. */
export function isAtLeast(version: string, least: string): boolean {
  const numbers = /\d+(\.\d+)+/.exec(version)?.[0].split(".").map(Number);
  const differences = least.split(".").map((part, index) => (numbers?.[index] ?? 0) - Number(part));
  return numbers !== undefined && (differences.find(Boolean) ?? 0) >= 0;
}
