/** The `-A` lines of each listed chain, in order. */
export type Listing = Map<string, string[]>;

const QUOTED = / "(?:[^"\\]|\\.)*"/gs;

/** The chains through which packets enter the nat table, and those of the programs that write port rules. */
const OF_INTEREST = /^(?:PREROUTING|OUTPUT|POSTROUTING|KUBE-HOSTPORTS|(?:CNI|NETAVARK|CRIO|KUBE-HP)-.*)$/;

export interface ListingOptions {
  /** Keeps every chain, and a built-in one's `-P` line ahead of its rules. */
  keepsAll?: boolean;
  /** Passes over all other chains. */
  only?: Set<string>;
}

/**
 * Reads the output of `iptables -S` or `iptables-save` as it comes. Of other chains it keeps only the jumps into
 * the plugins', so its memory does not grow with kube-proxy's rules.
 */
export function listingReader({ keepsAll, only }: ListingOptions = {}) {
  const listing: Listing = new Map();
  let unfinished = "";
  let isIncompatible = false;

  function take(line: string): void {
    if (line.startsWith("# Table ") && line.includes(" is incompatible")) isIncompatible = true;
    const [, verb, chain, policy] = /^(-[APN] |:)(\S+)(?: (ACCEPT|DROP)\b)?/.exec(line) ?? [];
    if (!chain || only?.has(chain) === false) return;
    if (!(keepsAll || OF_INTEREST.test(chain) || (line.includes(" CNI-") && targetOf(line)?.startsWith("CNI-"))))
      return;
    const rules = listing.get(chain) ?? [];
    listing.set(chain, rules);
    if (verb === "-A ") rules.push(line.trimEnd());
    else if (keepsAll && policy) rules.push(`-P ${chain} ${policy}`);
  }

  return {
    read(text: string): void {
      const pieces = text.split("\n");
      const last = pieces.pop();
      for (const piece of pieces) {
        const line = unfinished + piece;
        unfinished = endsInsideComment(line) ? `${line}\n` : "";
        if (!unfinished) take(line);
      }
      unfinished += last;
    },
    /** `isIncompatible`: one native nftables rule makes iptables-save print a comment in place of the table. */
    end(): { listing: Listing; isIncompatible: boolean } {
      take(unfinished);
      return { listing, isIncompatible };
    },
  };
}

/** A comment may hold a line break, and what follows that must not pass for a rule. */
const endsInsideComment = (line: string) => line.startsWith("-A ") && line.replace(QUOTED, "").includes(' "');

export const targetOf = (line: string): string | undefined => / -[jg] (\S+)$/.exec(line)?.[1];

export const jumpsTo = (listing: Listing, from: string, to: string): boolean =>
  listing.get(from)?.some((line) => targetOf(line) === to) ?? false;

/** In words, each of these chains that was listed and does not jump there. */
export const lackingJumps = (listing: Listing, chains: string[], to: string): string[] =>
  chains.flatMap((from) => (listing.has(from) && !jumpsTo(listing, from, to) ? `${from} does not jump to ${to}` : []));

/** Those through which a connection to one of the node's ports enters the nat table. */
export const ENTRY_CHAINS = ["PREROUTING", "OUTPUT"];
