// Parses the output of `iptables -S` and `iptables-save` into chains, lines and options.

/** A word in quotes, as iptables prints it. */
export const QUOTED_WORD = String.raw`"(?:[^"\\]|\\.)*"`;
const WORD = new RegExp(String.raw`${QUOTED_WORD}|\S+`, "gs");

/** Options that take any text, which may look like an option. */
const FREE_TEXT = /^--(comment|(nf)?log-prefix|string|name)$/;

const QUOTED = new RegExp(` ${QUOTED_WORD}`, "gs");

/** The chains through which packets enter the nat table, and those of the programs that write port rules. */
export const PORT_RULE_CHAINS = /^(?:PREROUTING|OUTPUT|POSTROUTING|KUBE-HOSTPORTS|(?:CNI|NETAVARK|CRIO|KUBE-HP)-.*)$/;

/** The chains that hold the DNAT rules of pods. */
export const POD_DNAT_CHAINS = /^(?:CNI-DN|NETAVARK-DN|KUBE-HP)-/;

/** The chains through which a connection to one of the node's ports enters the nat table. */
export const ENTRY_CHAINS = ["PREROUTING", "OUTPUT"];

export interface Option {
  /** For a long option, the module of the last `-m`. For `-m`, the module that it names. Otherwise empty. */
  module: string;
  name: string;
  values: string[];
  isNegated: boolean;
}

/** The `-A` lines of each listed chain, in order. */
export type Listing = Map<string, string[]>;

export interface ListingOptions {
  /** Keeps every chain, and a built-in one's `-P` line ahead of its rules. */
  keepsAll?: boolean;
  /** Keeps these chains and no others. */
  only?: Set<string>;
}

export type TakeLine = (line: string) => void;

/**
 * Splits a rule into its options. A plain search would not do, because a comment can contain text that looks like an
 * option:
 *
 *     -A FORWARD ! -s 10.0.0.0/8 -p tcp -m comment --comment "not -j DROP" -m multiport --dports 80,443 -j ACCEPT
 */
export function optionsIn(text: string): Option[] {
  const words = (text.match(WORD) ?? []).slice(2);
  const options: Option[] = [];
  let module = "";
  let isNegated = false;
  for (const [index, word] of words.entries()) {
    const last = options.at(-1);
    const isValue = last?.values.length === 0 && FREE_TEXT.test(last.name);
    if (!isValue && word === "!") isNegated = true;
    else if (isValue || !word.startsWith("-")) last?.values.push(word);
    else {
      if (word === "-m") module = words[index + 1] ?? "";
      options.push({ module: word.startsWith("--") || word === "-m" ? module : "", name: word, values: [], isNegated });
      isNegated = false;
    }
  }
  return options;
}

/** Splits a program's output into lines as it arrives. */
export function lineReader(take: TakeLine) {
  let unfinished = "";
  return {
    read(text: string): void {
      const pieces = text.split("\n");
      const last = pieces.pop();
      for (const piece of pieces) {
        const line = unfinished + piece;
        unfinished = endsInsideComment(line) ? `${line}\n` : "";
        if (!unfinished) take(line.trimEnd());
      }
      unfinished += last;
    },
    end: (): void => take(unfinished.trimEnd()),
  };
}

/**
 * Builds a listing from the lines of `iptables -S` or `iptables-save`. By default it keeps only the chains in
 * `PORT_RULE_CHAINS` and jumps to `CNI-` chains, so that its memory does not grow with kube-proxy's rules.
 */
export function listingReader({ keepsAll, only }: ListingOptions = {}): { listing: Listing; take: TakeLine } {
  const listing: Listing = new Map();
  function take(line: string): void {
    const [, verb, chain, policy] = /^(-[APN] |:)(\S+)(?: (ACCEPT|DROP)\b)?/.exec(line) ?? [];
    if (!chain || only?.has(chain) === false) return;
    if (!keepsAll && !only && !PORT_RULE_CHAINS.test(chain) && !jumpsToCniChain(line)) return;
    const rules = listing.get(chain) ?? [];
    listing.set(chain, rules);
    if (verb === "-A ") rules.push(line);
    else if (keepsAll && policy) rules.push(`-P ${chain} ${policy}`);
  }
  return { listing, take };
}

export function parseListing(text: string, options?: ListingOptions): Listing {
  const { listing, take } = listingReader(options);
  const lines = lineReader(take);
  lines.read(text);
  lines.end();
  return listing;
}

export const targetOf = (line: string): string | undefined => / -[jg] (\S+)$/.exec(line)?.[1];

export const jumpsTo = (listing: Listing, from: string, to: string): boolean =>
  listing.get(from)?.some((line) => targetOf(line) === to) ?? false;

/** A message for each of these chains that was listed and has no jump to `to`. */
export const lackingJumps = (listing: Listing, chains: string[], to: string): string[] =>
  chains.flatMap((from) => (listing.has(from) && !jumpsTo(listing, from, to) ? `${from} does not jump to ${to}` : []));

/** A comment may contain a line break, and the text after it must not be read as a rule. */
export const endsInsideComment = (line: string) => line.startsWith("-A ") && line.replace(QUOTED, "").includes(' "');

const jumpsToCniChain = (line: string) => line.includes(" CNI-") && targetOf(line)?.startsWith("CNI-");
