// What the translators of listings share: a scan by a table of patterns, and the way to write a line of `iptables -S`.

import { canonicalAddress, canonicalCidr, familyOf } from "../../cni/address.ts";
import { PROTOCOL_NUMBERS } from "../../cni/ports.ts";
import { distinct } from "../../host/collections.ts";

/** A pattern, and what its groups become. */
export type Phrase<Value> = [RegExp, (...groups: string[]) => Value];

/** Builds a phrase that matches whole words at the start of a text. A group that did not match is empty. */
export const phrase = <Value>(pattern: string, translate: Phrase<Value>[1]): Phrase<Value> => [
  new RegExp(String.raw`^(?:${pattern})(?:\s+|$)`),
  translate,
];

/**
 * Translates a rule from left to right. After words that no phrase knows, a later word may be one of their arguments.
 * So only the phrase that ends the rule is still read, and `unknown` stands for the rest.
 */
export function translated<Value>(text: string, phrases: Phrase<Value>[], ending: RegExp, unknown: Value): Value[] {
  const values: Value[] = [];
  for (let rest = text.trim(); rest !== ""; ) {
    const [pattern, translate] = phrases.find(([each]) => each.test(rest)) ?? [];
    const [words = "", ...groups] = pattern?.exec(rest) ?? [];
    values.push(translate ? translate(...groups.map((group) => group ?? "")) : unknown);
    rest = translate ? rest.slice(words.length) : (ending.exec(rest)?.[1] ?? "");
  }
  return values;
}

/** A match that could not be read. A trace follows both of its results. */
export const UNREADABLE = "-m unreadable";

export const option = (isNegated: string, words: string): string => (isNegated ? `! ${words}` : words);

export const commentOption = (text: string): string => `-m comment --comment "${text.replace(/["\\']/g, "\\$&")}"`;

/** iptables-save gives even one address a prefix length. */
export function addressOption(isNegated: string, name: "-s" | "-d", written: string): string {
  const address = canonicalAddress(written);
  const cidr = address ? `${address}/${familyOf(address) === "ipv4" ? 32 : 128}` : canonicalCidr(written);
  return cidr ? option(isNegated, `${name} ${cidr}`) : UNREADABLE;
}

/** Puts the options in the order of `iptables -S`, which the parsers of the port writers expect. */
export function ruleLine(chain: string, options: string[]): string {
  const rankOf = (each: string) =>
    ["-s", "-d", "-i", "-o", "-p", "-m", "-j", "-g", "--"].indexOf(each.replace(/^! /, "").slice(0, 2));
  return ["-A", chain, ...distinct(options.filter(Boolean)).toSorted((a, b) => rankOf(a) - rankOf(b))].join(" ");
}

/** With -n, a protocol may be printed as its number. */
export const protocolNamed = (written: string): string =>
  Object.keys(PROTOCOL_NUMBERS).find((name) => String(PROTOCOL_NUMBERS[name]) === written) ?? written;
