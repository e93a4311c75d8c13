/** The outcome of a look that may fail. The failure is a value so that nobody can mistake it for "nothing there". */
export type Attempt<Value> = { ok: true; value: Value } | { ok: false; why: string };

export const DONE: Attempt<void> = { ok: true, value: undefined };

export function attempt<Value>(action: () => Value): Attempt<Value> {
  try {
    return { ok: true, value: action() };
  } catch (error) {
    return { ok: false, why: messageOf(error) };
  }
}

export async function attemptAsync<Value>(action: () => Promise<Value>): Promise<Attempt<Value>> {
  try {
    return { ok: true, value: await action() };
  } catch (error) {
    return { ok: false, why: messageOf(error) };
  }
}

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && "code" in error && codes.includes(String(error.code));
}

/** Undefined when the action fails with one of the named system errors. Any other error is thrown. */
export function tolerate<Value>(codes: string[], action: () => Value): Value | undefined {
  try {
    return action();
  } catch (error) {
    if (hasCode(error, ...codes)) return undefined;
    throw error;
  }
}
