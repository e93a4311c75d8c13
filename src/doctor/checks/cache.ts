import { dirname } from "node:path";
import { readCacheFiles } from "../../cni/cache.ts";
import { distinct } from "../../host/collections.ts";
import { count } from "../../host/text.ts";
import { unread } from "../../verdict/evidence.ts";
import { whyUnneeded } from "../../verdict/leftovers.ts";
import type { Check, Finding, Note } from "../findings.ts";

/** Fewer are not worth a word. */
const PILE = 20;

export const checkCache: Check = ({ facts }, { settings }) => {
  // A cache that cannot be read is reported with the other sources.
  if (unread(facts.evidence, "cache")) return [];
  const unneeded = readCacheFiles(settings.cacheDirs).filter((file) => whyUnneeded(file, facts));
  const old = unneeded.filter(({ isCorrupt }) => !isCorrupt);
  const pile: Note = {
    note: "old-cache",
    message: `${count(old.length, "result file")} of dead pods remain; ledger gc --all collects them`,
    evidence: distinct(old.map(({ path }) => dirname(path))),
  };
  return [
    ...unneeded
      .filter(({ isCorrupt }) => isCorrupt)
      .map(
        ({ path, text, id }): Finding => ({
          code: "bad-cache",
          id,
          message: `a sandbox cannot be deleted, since libcni before 1.2 fails each DEL on its ${text === "" ? "empty" : "corrupt"} result file`,
          evidence: [path],
          fix: "ledger gc --all",
        }),
      ),
    ...(old.length >= PILE ? [pile] : []),
  ];
};
