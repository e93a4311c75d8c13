import { attemptAsync } from "./attempt.ts";

/** What one source of evidence gave. Only `read` has a value, so a failure cannot be mistaken for "nothing there". */
export type Reading<Value> = { state: "read"; value: Value } | { state: "failed"; why: string } | { state: "skipped" };

export const SKIPPED = { state: "skipped" } as const;

export const contentOf = <Value>(reading: Reading<Value>): Value | undefined =>
  reading.state === "read" ? reading.value : undefined;

/** Throws the reading's own failure. */
export function requireContent<Value>(reading: Reading<Value>): Value {
  if (reading.state === "read") return reading.value;
  throw new Error(reading.state === "failed" ? reading.why : "it was not read");
}

export async function take<Value>(read: () => Value | Promise<Value>): Promise<Reading<Value>> {
  const taken = await attemptAsync(async () => read());
  return taken.ok ? { state: "read", value: taken.value } : { state: "failed", why: taken.why };
}
