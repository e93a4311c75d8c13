// Turns changes to rules into iptables-restore commands. The rules may come from the journal, so each line is checked
// against the writer's grammar again.

import type { Family } from "../cni/address.ts";
import { distinct, distinctBy, memoized } from "../host/collections.ts";
import { type Listing, targetOf } from "../netfilter/iptables/listing.ts";
import type { IptablesTable } from "../netfilter/iptables/restore.ts";
import type { Iptables } from "../netfilter/iptables/tools.ts";
import type { Writes } from "./driver.ts";
import { chainCursor } from "./placement.ts";
import type { PlacedRule, TableRules } from "./rules.ts";

/** Recognises the rules and chains that one writer creates. */
export interface IptablesGrammar {
  /** Whether the whole line matches one of the writer's rule shapes. */
  writes(line: string): boolean;
  /** Whether the writer creates a chain of this name for one container or network. */
  makes(chain?: string): boolean;
}

/**
 * A longer chain is flushed instead. Deleting rules one by one takes the kernel quadratic time, during which no other
 * program can write.
 */
const MAX_SINGLE_DELETIONS = 1000;

const HUGE_BATCH = 1000;

/** The fields that say which rules an iptables driver reads and writes. */
export const iptablesIdentity = (writer: string, { mode, program }: Iptables, family: Family) => ({
  writer,
  backend: mode,
  families: [family],
  program,
});

/** A driver's writes to one table. */
export function iptablesWrites(grammar: IptablesGrammar, { list, commit, mode }: IptablesTable): Writes {
  const writeWith =
    (commandsFor: typeof putBackCommands, { withTargets = false } = {}) =>
    async (sets: TableRules[]) => {
      const known = sets.flatMap(({ rules }) => rules).filter(({ text }) => grammar.writes(text));
      const chains = known.flatMap(({ text }) => text.split(" ")[1] ?? []);
      const targets = withTargets ? known.flatMap(({ text }) => targetOf(text) ?? []).filter(grammar.makes) : [];
      return commit(commandsFor(grammar, sets, await list(distinct([...chains, ...targets]))));
    };
  return {
    async remove(sets) {
      // iptables-nft fetches the chains of a batch in quadratic time, unless a listing has made it fetch them all.
      const listAll = mode === "iptables-nft" && sets.length > HUGE_BATCH ? ["-S"] : [];
      return commit([...listAll, ...removalCommands(grammar, sets, await chainsToFlush(grammar, sets, list))]);
    },
    // Lists the jumps' targets too, because it creates those that are missing.
    putBack: writeWith(putBackCommands, { withTargets: true }),
    reorder: writeWith(reorderCommands),
    restoreOrder: writeWith(restoreOrderCommands),
  };
}

/**
 * Deletes each rule by its exact text, and then the chain. If the container ID was reused and has new rules by then,
 * the chain is not empty, so the batch fails and nothing is lost. Only the `flushed` chains are emptied with `-F`.
 */
export function removalCommands(grammar: IptablesGrammar, sets: TableRules[], flushed = new Set<string>()): string[] {
  return [
    // From the top down, because iptables searches for each rule from the top.
    ...inChainOrder(sets).flatMap((rule) =>
      flushed.has(rule.chain) ? [] : `-D ${rule.chain} ${specOf(grammar, rule)}`,
    ),
    ...[...flushed].map((chain) => `-F ${chain}`),
    ...sets.flatMap(({ dropsChain }) => (grammar.makes(dropsChain) ? `-X ${dropsChain}` : [])),
  ];
}

export function putBackCommands(grammar: IptablesGrammar, sets: TableRules[], present: Listing): string[] {
  const commands = [];
  const cursorIn = cursorsIn(present);
  const chains = new Set(present.keys());
  function ensure(chain: string): void {
    // `-N`, because declaring the chain with `:` would flush it if another program has just created it.
    if (!chains.has(chain)) commands.push(`-N ${chain}`);
    chains.add(chain);
  }
  for (const rule of inChainOrder(sets)) {
    const spec = specOf(grammar, rule);
    const target = targetOf(rule.text);
    if (target && grammar.makes(target)) ensure(target);
    ensure(rule.chain);
    const cursor = cursorIn(rule.chain);
    if (cursor.has(rule.text)) continue;
    const index = cursor.seek(rule);
    commands.push(cursor.next() ? `-I ${rule.chain} ${index + 1} ${spec}` : `-A ${rule.chain} ${spec}`);
    cursor.insert(rule.text);
  }
  return commands;
}

/**
 * Moves each rule to the end of its chain. Throws if a rule was removed since the plan was made, so that it is not
 * brought back. Also throws if the rules have changed order, because a later sweep has then given one of them a port
 * that this move would take away.
 */
export function reorderCommands(grammar: IptablesGrammar, sets: TableRules[], present: Listing): string[] {
  const rules = distinctBy(inChainOrder(sets), ({ text }) => text);
  for (const [chain, planned] of Map.groupBy(rules, (rule) => rule.chain)) {
    const texts = new Set(planned.map(({ text }) => text));
    const found = distinct(present.get(chain) ?? []).filter((line) => texts.has(line));
    if (found.join() !== [...texts].join()) throw new Error(`${chain} has changed since it was read`);
  }
  return rules.flatMap((rule) => ["-D", "-A"].map((verb) => `${verb} ${rule.chain} ${specOf(grammar, rule)}`));
}

/**
 * Reverses a reorder: moves each overtaken rule back ahead of the rule that overtook it. The rules that only moved
 * along with it need no command, because they are then behind it again.
 */
export function restoreOrderCommands(grammar: IptablesGrammar, sets: TableRules[], present: Listing): string[] {
  const cursorIn = cursorsIn(present);
  return inChainOrder(sets).flatMap((rule) => {
    const { text } = rule;
    const cursor = cursorIn(rule.chain);
    if (rule.before === undefined || !cursor.has(text)) return [];
    const to = cursor.seek(rule);
    if (cursor.hasAhead(text) || cursor.next()?.text === text) return [];
    cursor.delete(text);
    cursor.insert(text);
    const spec = specOf(grammar, rule);
    return [`-D ${rule.chain} ${spec}`, `-I ${rule.chain} ${to + 1} ${spec}`];
  });
}

/**
 * The long chains that are deleted whole. They are listed again, and this throws if one has changed since it was
 * judged. An ADD that starts after this listing cannot write so many rules before our batch runs, so at worst that ADD
 * fails and is retried.
 */
async function chainsToFlush(
  grammar: IptablesGrammar,
  sets: TableRules[],
  list: IptablesTable["list"],
): Promise<Set<string>> {
  const long = sets.flatMap(({ rules, dropsChain: chain }) => {
    const texts = rules.filter((rule) => rule.chain === chain).map(({ text }) => text);
    return chain && grammar.makes(chain) && texts.length > MAX_SINGLE_DELETIONS ? { chain, texts } : [];
  });
  const present = long.length > 0 ? await list(long.map(({ chain }) => chain)) : undefined;
  const changed = long.find(({ chain, texts }) => present?.get(chain)?.join("\n") !== texts.join("\n"));
  if (changed) throw new Error(`${changed.chain} has changed since it was read`);
  return new Set(long.map(({ chain }) => chain));
}

const inChainOrder = (sets: TableRules[]) => sets.flatMap(({ rules }) => rules).sort((a, b) => a.position - b.position);

const cursorsIn = (present: Listing) =>
  memoized((chain: string) => chainCursor((present.get(chain) ?? []).map((text) => ({ text }))));

function specOf(grammar: IptablesGrammar, { chain, text }: PlacedRule): string {
  const head = `-A ${chain} `;
  if (!text.startsWith(head) || !grammar.writes(text)) throw new Error(`no plugin writes this rule: ${text}`);
  return text.slice(head.length);
}
