import { attemptAsync } from "./attempt.ts";

/** What one source of evidence gave. Only `read` has a value, so a failure cannot be mistaken for "nothing there". */
export type Reading<Value> = { state: "read"; value: Value } | { state: "failed"; why: string } | { state: "skipped" };

export const SKIPPED = { state: "skipped" } as const;

export const contentOf = <Value>(reading: Reading<Value>): Value | undefined =>
  reading.state === "read" ? reading.value : undefined;

export async function take<Value>(read: () => Value | Promise<Value>): Promise<Reading<Value>> {
  const taken = await attemptAsync(async () => read());
  return taken.ok ? { state: "read", value: taken.value } : { state: "failed", why: taken.why };
}
