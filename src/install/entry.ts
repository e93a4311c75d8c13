// Edits a conflist as text, so that nothing but the entry changes, and removing it restores every byte.

import { isDeepStrictEqual } from "node:util";
// The package's default entry is a UMD file, which hides its own imports from a bundler.
import { findNodeAtLocation, type Node, parseTree } from "jsonc-parser/lib/esm/main.js";
import { delegatesOf, entryOf, type JsonPath, parseConflist } from "../cni/conflist.ts";
import { attempt, okValue } from "../host/failure.ts";
import { escapeUnits } from "../host/text.ts";

export type Entry = Record<string, unknown>;

export const PLAIN_ENTRY: Entry = { type: "ledger", capabilities: { portMappings: true } };

/**
 * Puts `entry` right after portmap, or else last, and removes any other ledger entry. `at` is the chain's path in the
 * JSON.
 */
export function withEntry(text: string, entry: Entry, at: JsonPath = []): string {
  const bare = withoutEntry(text, at);
  const plugins = pluginsIn(bare, at);
  const previous = plugins.findLast((plugin) => typeOf(plugin) === "portmap") ?? plugins.at(-1);
  if (!previous) throw new Error("it has no plugin");
  // Copy the whitespace before the previous plugin, so that the entry has the same indentation and line ending.
  const gap = bare.slice(bare.slice(0, previous.offset).trimEnd().length, previous.offset);
  return `${bare.slice(0, endOf(previous))},${gap}${render(entry)}${bare.slice(endOf(previous))}`;
}

export function withoutEntry(text: string, at: JsonPath = []): string {
  const plugins = pluginsIn(text, at);
  const index = plugins.findIndex((plugin) => typeOf(plugin) === "ledger");
  const previous = plugins[index - 1];
  const entry = plugins[index];
  const next = plugins[index + 1];
  if (!entry) return text;
  const [from, to] = previous ? [endOf(previous), endOf(entry)] : [entry.offset, next?.offset ?? endOf(entry)];
  return withoutEntry(text.slice(0, from) + text.slice(to), at);
}

/**
 * Reverts the edit from `before` to `after` in `text`, which may have been reformatted since. Only the entries that
 * still equal those of `after` are changed.
 */
export function revertEntries(before: string, text: string, after: string): string {
  const parsed = attempt(() => [before, text, after].map(entriesIn));
  const [old, present, written] = okValue(parsed) ?? [];
  return [...(present ?? [])].reduce((result, [network, { at, entry }]) => {
    const oldEntry = old?.get(network)?.entry;
    const writtenEntry = written?.get(network)?.entry;
    if (!isDeepStrictEqual(entry, writtenEntry) || isDeepStrictEqual(oldEntry, writtenEntry)) return result;
    return oldEntry ? withEntry(result, oldEntry, at) : withoutEntry(result, at);
  }, text);
}

export const dropInText = (entry: Entry): string => `${render(entry)}\n`;

/**
 * Keyed by network and not by position, because Linkerd turns a lone plugin into a list, which moves Multus's
 * delegates.
 */
function entriesIn(latin1: string) {
  const conflist = parseConflist(Buffer.from(latin1, "latin1").toString());
  const chains = [{ at: [], conflist }, ...delegatesOf(conflist)];
  return new Map(chains.map(({ at, conflist }) => [conflist.name, { at, entry: entryOf(conflist, "ledger") }]));
}

const pluginsIn = (text: string, at: JsonPath): Node[] =>
  [...at, "plugins"].reduce(childOf, parseTree(text))?.children ?? [];

/** Of two keys with one name, parsers take the last. */
const childOf = (node: Node | undefined, step: string | number) =>
  typeof step === "number"
    ? node?.children?.[step]
    : node?.children?.findLast(({ children }) => children?.[0]?.value === step)?.children?.[1];

const typeOf = (plugin: Node): unknown => findNodeAtLocation(plugin, ["type"])?.value;
const endOf = ({ offset, length }: Node) => offset + length;

/** One line of ASCII, which reads the same in whatever encoding the rest of the file has. */
function render(entry: Entry): string {
  return JSON.stringify(entry, undefined, 1)
    .replace(/,\n */g, ", ")
    .replace(/\n */g, "")
    .replace(/[^ -~]/g, escapeUnits);
}
