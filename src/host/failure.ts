// Every failure is a `Failure`, whether it is thrown or returned. Callers tell failures apart by their code.

export type FailureCode =
  /** An errno, such as ENOENT. */
  | `E${string}`
  /** An API answered with this status. */
  | `http-${number}`
  /** The codes that fail a CNI call. cni/protocol.ts maps them to the specification's numbers. */
  | `cni-${"version" | "environment" | "io" | "undecodable" | "config" | "rules-missing"}`
  // The codes below appear in the journal and in the log of `watch`, so they must never change.
  | "bad-setting"
  | "corrupt-record"
  | "cut-short"
  | "del-mismatch"
  | "export-failed"
  | "flows-not-moved"
  | "forced"
  | "install-failed"
  | "lock-lost"
  | "lock-not-held"
  | "no-follow-up"
  | "no-watchdog"
  | "other-netns"
  | "out-of-time"
  | "port-blocked"
  | "record-sealed"
  | "rules-left"
  | "runtime-failed"
  | "source-failed"
  | "source-skipped"
  | "store-failed"
  | "write-failed"
  // The codes below are internal to the process.
  | "entry-overwritten"
  | "file-changed"
  | "no-entry-possible"
  /** A transaction was rejected as a whole, and so changed nothing. */
  | "refused"
  | "rolled-back"
  | "timed-out"
  | "unimplemented"
  | "usage"
  | "other";

interface FailureDetails {
  /** What to do about it, or what was expected. */
  hint?: string;
  /** A later sweep may succeed. */
  retry?: boolean;
}

export class Failure extends Error {
  readonly code: FailureCode;
  readonly hint?: string;
  readonly retry?: boolean;

  constructor(code: FailureCode, message: string, { hint, retry }: FailureDetails = {}) {
    super(message);
    this.code = code;
    this.hint = hint;
    this.retry = retry;
  }
}

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

export const hasCode = (error: unknown, ...codes: FailureCode[]): boolean =>
  error instanceof Error && "code" in error && codes.some((code) => code === error.code);

/** A system error keeps its errno as the code. */
export function asFailure(error: unknown): Failure {
  if (error instanceof Failure) return error;
  const code = error instanceof Error && "code" in error ? String(error.code) : "";
  return new Failure(code.startsWith("E") ? `E${code.slice(1)}` : "other", messageOf(error));
}

/** A failed result has no value, so a failed read cannot be mistaken for an empty one. */
export type Result<Value> = { ok: true; value: Value } | { ok: false; error: Failure };

/** The result of reading a source. Undefined if the source was not read. */
export type Reading<Value> = Result<Value> | undefined;

export type ReadingsOf<Values> = { [Name in keyof Values]?: Result<Values[Name]> };

export const succeeded = <Value>(value: Value): Result<Value> => ({ ok: true, value });

export const failed = (error: unknown): Result<never> => ({ ok: false, error: asFailure(error) });

export function attempt<Value>(action: () => Value): Result<Value> {
  try {
    return succeeded(action());
  } catch (error) {
    return failed(error);
  }
}

export async function attemptAsync<Value>(action: () => Value | Promise<Value>): Promise<Result<Value>> {
  try {
    return succeeded(await action());
  } catch (error) {
    return failed(error);
  }
}

/** The value, or undefined for a failed or skipped reading. Use it only where a missing value is safe. */
export const okValue = <Value>(reading: Reading<Value>): Value | undefined => (reading?.ok ? reading.value : undefined);

export const errorOf = (reading: Reading<unknown>): Failure | undefined =>
  reading?.ok === false ? reading.error : undefined;

/** The value. Throws for a failed or skipped reading. */
export function unwrap<Value>(reading: Reading<Value>): Value {
  if (reading?.ok) return reading.value;
  throw reading?.error ?? new Failure("source-skipped", "it was not read");
}

/** Undefined if the action fails with one of these codes. Any other error is thrown. */
export function tolerate<Value>(codes: FailureCode[], action: () => Value): Value | undefined {
  try {
    return action();
  } catch (error) {
    if (hasCode(error, ...codes)) return undefined;
    throw error;
  }
}

/** The failures that did not end a run. A problem makes a command exit with 1, and a warning does not. */
export class FailureLog {
  readonly problems: Failure[] = [];
  readonly warnings: Failure[] = [];

  problem(code: FailureCode, message: string, details?: FailureDetails): void {
    this.problems.push(new Failure(code, message, details));
  }

  warn(code: FailureCode, message: string, details?: FailureDetails): void {
    this.warnings.push(new Failure(code, message, details));
  }
}
