import { distinct } from "../../host/collections.ts";
import { count } from "../../host/text.ts";
import { whyUnneeded } from "../../verdict/leftovers.ts";
import { needing } from "../check.ts";

/** Fewer are not worth a word. */
const PILE = 20;

export const checkDamagedResults = needing(["resultFiles"], ({ facts }, { resultFiles }) =>
  resultFiles
    .filter((file) => file.damage && whyUnneeded(file, facts))
    .map(({ path, damage, id }) => ({
      code: "bad-cache",
      id,
      message: `a sandbox cannot be deleted, since libcni before 1.2 fails each DEL on its ${damage} result file`,
      evidence: [path],
      fix: "ledger gc --all",
    })),
);

export const checkOldResults = needing(["resultFiles"], ({ facts }, { resultFiles }) => {
  const old = resultFiles.filter((file) => !file.damage && whyUnneeded(file, facts));
  const message = `${count(old.length, "result file")} of dead pods remain; ledger gc --all collects them`;
  return old.length < PILE
    ? []
    : [{ note: "old-cache", message, evidence: distinct(old.map(({ path }) => path.replace(/\/[^/]*$/, ""))) }];
});
