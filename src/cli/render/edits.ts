import { diffOf, type Edit } from "../../install/edits.ts";
import type { Confirmation } from "../../install/reload.ts";

export const editLines = (edits: Edit[], dryRun: boolean, confirmation?: Confirmation): string[] => [
  `${dryRun ? "Would change" : "Changed"} the configuration:`,
  ...edits.flatMap((edit) => diffOf(edit).trimEnd().split("\n")),
  ...(confirmation
    ? [`${confirmation.state === "loaded" ? "Confirmed" : "Not confirmed"}: ${confirmation.reason}.`]
    : []),
];
