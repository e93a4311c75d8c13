import { closeSync, openSync } from "node:fs";
import { outputOf, type Programs } from "./programs.ts";

/**
 * Holds flock(2) on `path` while `action` runs. JavaScript has no such call, but the lock belongs to the open file:
 * `flock` takes it on our descriptor and exits, and it lasts until we close that or die.
 */
export async function withFlock<Value>(programs: Programs, path: string, action: () => Value): Promise<Value> {
  const descriptor = openSync(path, "a", 0o640);
  try {
    await outputOf(programs, "flock", ["-x", "3"], { descriptor });
    return action();
  } finally {
    closeSync(descriptor);
  }
}
