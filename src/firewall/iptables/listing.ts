/** The `-A` lines of each listed chain, in order. */
export type Listing = Map<string, string[]>;

const QUOTED = / "(?:[^"\\]|\\.)*"/gs;

/** Reads the output of `iptables -S` or `iptables-save`. */
export function parseListing(output: string): Listing {
  const listing: Listing = new Map();
  for (const line of logicalLines(output)) {
    const [, verb, chain] = /^(-[APN] |:)(\S+)/.exec(line) ?? [];
    if (!chain) continue;
    const rules = listing.get(chain) ?? [];
    listing.set(chain, rules);
    if (verb === "-A ") rules.push(line.trimEnd());
  }
  return listing;
}

/** A comment may hold a line break, and what follows that must not pass for a rule. */
function* logicalLines(output: string): Generator<string> {
  let open = "";
  for (const physical of output.split("\n")) {
    const line = open + physical;
    open = line.startsWith("-A ") && line.replace(QUOTED, "").includes(' "') ? `${line}\n` : "";
    if (!open) yield line;
  }
  if (open) yield open;
}

export const targetOf = (line: string): string | undefined => / -[jg] (\S+)$/.exec(line)?.[1];
