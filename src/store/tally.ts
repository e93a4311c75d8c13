// A counter that many processes raise without a lock: the size of a file to which each appends a byte.

import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { attempt, tolerate } from "../host/failure.ts";
import { ABSENT, openToAppend, removeIfPresent, withDescriptor } from "../host/files.ts";

export type Tally = "removed" | "reordered" | "repaired" | "errors";

/** Past this the count starts again, which Prometheus reads as a restart. */
const LIMIT = 1_000_000;

export const tallyPath = (dataDir: string, tally: Tally) => join(dataDir, "tally", tally);

export const readTally = (dataDir: string, tally: Tally): number =>
  tolerate(ABSENT, () => statSync(tallyPath(dataDir, tally)).size) ?? 0;

/** Never throws: on a disk that takes no byte, the journal has complained already. */
export function raiseTally(dataDir: string, tally: Tally, amount: number): void {
  if (amount === 0) return;
  const path = tallyPath(dataDir, tally);
  attempt(() => {
    if (readTally(dataDir, tally) >= LIMIT) removeIfPresent(path);
    withDescriptor(openToAppend(path), (file) => writeFileSync(file, ".".repeat(amount)));
  });
}
