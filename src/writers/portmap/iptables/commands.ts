// Rules in, iptables-restore lines out. They may come from the journal, so each line is checked again.

import { distinct, distinctBy } from "../../../host/collections.ts";
import { type Listing, targetOf } from "../../../netfilter/iptables/listing.ts";
import { indexToReinsert } from "../../placement.ts";
import type { PlacedRule, TableRules } from "../../rules.ts";
import { forwardedAddress, kindOf, shapeOf } from "./shapes.ts";

/**
 * Each rule by its exact text, then the chain, and never a flush: if the ID has come back with new rules meanwhile,
 * the chain is not empty, the batch fails and nothing is lost.
 */
export function removalCommands(sets: TableRules[]): string[] {
  return [
    // From the top down, because iptables searches for each rule from the top.
    ...inChainOrder(sets).map((rule) => `-D ${rule.chain} ${specOf(rule)}`),
    ...sets.flatMap(({ dropsChain }) => (kindOf(dropsChain) ? `-X ${dropsChain}` : [])),
  ];
}

const inChainOrder = (sets: TableRules[]) => sets.flatMap(({ rules }) => rules).sort((a, b) => a.position - b.position);

export function putBackCommands(sets: TableRules[], present: Listing): string[] {
  const commands = [];
  const chains = new Map([...present].map(([chain, lines]) => [chain, [...lines]]));
  const texts = new Set([...present.values()].flat());
  const linesOf = (chain: string) => {
    // `-N`, since declaring the chain with `:` would flush it if it has just been made by someone else.
    if (!chains.has(chain)) commands.push(`-N ${chain}`);
    const lines = chains.get(chain) ?? [];
    chains.set(chain, lines);
    return lines;
  };
  for (const rule of inChainOrder(sets)) {
    const spec = specOf(rule);
    const target = targetOf(rule.text);
    if (target && kindOf(target)) linesOf(target);
    const lines = linesOf(rule.chain);
    if (texts.has(rule.text)) continue;
    texts.add(rule.text);
    const index = indexToReinsert(rule, lines);
    commands.push(index === lines.length ? `-A ${rule.chain} ${spec}` : `-I ${rule.chain} ${index + 1} ${spec}`);
    lines.splice(index, 0, rule.text);
  }
  return commands;
}

/**
 * Each rule goes to the end of its chain. If one has gone meanwhile, the batch fails, and so brings nothing back. If one
 * has passed another, a later sweep has given it a port, which it would lose.
 */
export function reorderCommands(sets: TableRules[], present: Listing): string[] {
  const rules = distinctBy(inChainOrder(sets), ({ text }) => text);
  for (const [chain, planned] of Map.groupBy(rules, (rule) => rule.chain)) {
    const texts = new Set(planned.map(({ text }) => text));
    const found = distinct(present.get(chain) ?? []).filter((line) => texts.has(line));
    if (found.join() !== [...texts].join()) throw new Error(`${chain} has changed since it was read`);
  }
  return rules.flatMap((rule) => ["-D", "-A"].map((verb) => `${verb} ${rule.chain} ${specOf(rule)}`));
}

/** Those that were passed go ahead again. The ones that only followed them are then behind them, as they were. */
export function restoreOrderCommands(sets: TableRules[], present: Listing): string[] {
  const chains = new Map([...present].map(([chain, lines]) => [chain, [...lines]]));
  return inChainOrder(sets).flatMap((rule) => {
    const lines = chains.get(rule.chain) ?? [];
    const from = lines.indexOf(rule.text);
    const to = indexToReinsert(rule, lines);
    if (rule.before === undefined || from <= to) return [];
    lines.splice(to, 0, ...lines.splice(from, 1));
    return [`-D ${rule.chain} ${specOf(rule)}`, `-I ${rule.chain} ${to + 1} ${specOf(rule)}`];
  });
}

function specOf({ chain, text }: PlacedRule): string {
  const head = `-A ${chain} `;
  if (!text.startsWith(head) || !(shapeOf(text) || forwardedAddress(text)))
    throw new Error(`no plugin writes this rule: ${text}`);
  return text.slice(head.length);
}
