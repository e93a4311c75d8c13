import { accessSync, constants } from "node:fs";
import { isAbsolute, join } from "node:path";
import type { Exit, RunOptions } from "./child.ts";
import type { Deadline } from "./clock.ts";
import { attempt, Failure } from "./failure.ts";

export const STANDARD_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/** The one way to start a program: by argument list, never through a shell, and never past the deadline. */
export interface Programs {
  path: string[];
  deadline: Deadline;
  find(name: string): string | undefined;
  /** Rejects if the program is not installed, cannot start or does not end in time. */
  run(name: string, args: string[], options?: RunOptions): Promise<Exit>;
}

export const splitPath = (path = ""): string[] => path.split(":").filter((dir) => isAbsolute(dir));

export function programsOn(path: string[], deadline: Deadline, onRun?: (name: string) => void): Programs {
  const find = (name: string) =>
    (isAbsolute(name) ? [name] : path.map((dir) => join(dir, name))).find(
      (candidate) => attempt(() => accessSync(candidate, constants.X_OK)).ok,
    );
  return {
    path,
    deadline,
    find,
    async run(name, args, options = {}) {
      const program = find(name);
      if (!program) throw new Error(`${name} is not installed`);
      if (deadline() === 0) throw new Failure("out-of-time", `no time was left to run ${program}`);
      onRun?.(name);
      const { runChild } = await import("./child.ts");
      const env = { PATH: path.join(":"), LC_ALL: "C", ...inheritedVariables(), ...options.env };
      return runChild(program, args, { ...options, env }, deadline);
    },
  };
}

/** The variables that children inherit. Bundled builds of iptables need them to find their lock and extensions. */
export function inheritedVariables(): Record<string, string | undefined> {
  const { XTABLES_LOCKFILE, XTABLES_LIBDIR, LD_LIBRARY_PATH } = process.env;
  return { XTABLES_LOCKFILE, XTABLES_LIBDIR, LD_LIBRARY_PATH };
}

export function exitFailure(name: string, { status, stderr, stdout }: Exit): Error {
  const complaint = (stderr.replace(/^# Warning.*$/gm, "").trim() || stdout).replace(/\s+/g, " ").slice(0, 300);
  return new Error(`${name} exited with ${status}: ${complaint}`);
}

/** The output of a program that must succeed. */
export async function outputOf(
  programs: Programs,
  name: string,
  args: string[],
  options?: RunOptions,
): Promise<string> {
  const exit = await programs.run(name, args, options);
  if (exit.status !== 0) throw exitFailure(name, exit);
  return exit.stdout;
}
