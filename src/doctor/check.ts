// A check is a pure function of a snapshot's readings. It names the readings that it needs, and runs only if all of them
// succeeded. So no check can take "could not look" for "found nothing".

import { attempt, type Reading } from "../host/failure.ts";
import type { Snapshot, SnapshotValues } from "../snapshot/sources.ts";
import type { Survey } from "../verdict/survey.ts";
import { type CheckResult, unchecked } from "./findings.ts";

export interface Check {
  needs: (keyof SnapshotValues)[];
  /** `title` names the check if it could not run. One that throws could not run either. */
  run(snapshot: Snapshot, title: string): CheckResult[];
}

/** A source that was not read was not asked for, so a check that needs it says nothing. */
export const needing = <const Name extends keyof SnapshotValues>(
  needs: Name[],
  check: (survey: Survey, sources: Pick<SnapshotValues, Name>) => CheckResult[],
): Check => ({
  needs,
  run(snapshot, title) {
    const sources: Partial<Record<Name, unknown>> = {};
    for (const name of needs) {
      const reading: Reading<unknown> = snapshot[name];
      if (!reading?.ok) return withReading(title, reading, () => []);
      sources[name] = reading.value;
    }
    const results = attempt(() => check(snapshot.survey, sources as Pick<SnapshotValues, Name>));
    return withReading(title, results, (found) => found);
  },
});

/** For one of several readings, whose failure must not hide what the others show. */
export function withReading<Value>(
  what: string,
  reading: Reading<Value>,
  check: (value: Value) => CheckResult[],
): CheckResult[] {
  if (reading?.ok) return check(reading.value);
  return reading ? [unchecked(`${what}: ${reading.error.message}`)] : [];
}
