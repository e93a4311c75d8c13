import { dirname } from "node:path";
import type { CacheFile } from "../../cni/attachment.ts";
import { readCacheFiles } from "../../cni/cache.ts";
import type { Settings } from "../../config/settings.ts";
import { distinct } from "../../host/collections.ts";
import { count } from "../../host/text.ts";
import { unread } from "../../verdict/evidence.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import { whyUnneeded } from "../../verdict/leftovers.ts";
import type { Check } from "../findings.ts";

/** Fewer are not worth a word. */
const PILE = 20;

/** A cache that cannot be read is reported with the other sources. */
const unneeded = ({ facts }: Survey, { cacheDirs }: Settings, isWanted: (file: CacheFile) => unknown) =>
  unread(facts.evidence, "cache")
    ? []
    : readCacheFiles(cacheDirs).filter((file) => isWanted(file) && whyUnneeded(file, facts));

export const checkDamagedResults: Check = (survey, { settings }) =>
  unneeded(survey, settings, ({ damage }) => damage).map(({ path, damage, id }) => ({
    code: "bad-cache",
    id,
    message: `a sandbox cannot be deleted, since libcni before 1.2 fails each DEL on its ${damage} result file`,
    evidence: [path],
    fix: "ledger gc --all",
  }));

export const checkOldResults: Check = (survey, { settings }) => {
  const old = unneeded(survey, settings, ({ damage }) => !damage);
  const message = `${count(old.length, "result file")} of dead pods remain; ledger gc --all collects them`;
  return old.length < PILE
    ? []
    : [{ note: "old-cache", message, evidence: distinct(old.map(({ path }) => dirname(path))) }];
};
