import { spawn, spawnSync } from "node:child_process";
import { hasCode, tolerate } from "./attempt.ts";
import type { Deadline } from "./clock.ts";
import { OutOfTime } from "./clock.ts";
import type { Exit, RunOptions } from "./programs.ts";

interface ChildOptions extends Omit<RunOptions, "env"> {
  env: Record<string, string | undefined>;
}

/** The time that it had tells a program that hung from one that was started too late. */
const timedOut = (program: string, allowedMs: number) =>
  new OutOfTime(`${program} timed out in the ${(allowedMs / 1000).toFixed(1)} s that were left`);

const running = new Set<number>();
const killGroup = (pid: number) => tolerate(["ESRCH"], () => process.kill(-pid, "SIGKILL"));
process.on("exit", () => running.forEach(killGroup));

export function runChild(program: string, args: string[], options: ChildOptions, deadline: Deadline): Promise<Exit> {
  return new Promise((resolve, reject) => {
    // Its own process group, so that a time-out also ends what a wrapper script started.
    const child = spawn(program, args, { env: options.env, detached: true });
    child.on("error", reject);
    const { pid } = child;
    if (pid === undefined) return;
    running.add(pid);
    const allowedMs = deadline();
    const timer = setTimeout(() => {
      killGroup(pid);
      reject(timedOut(program, allowedMs));
    }, allowedMs);

    let [stdout, stderr] = ["", ""];
    child.stdout.setEncoding("utf8").on("data", options.onOutput ?? ((text) => (stdout += text)));
    child.stderr.setEncoding("utf8").on("data", (text) => (stderr += text));
    // A child that quits before it has read its input breaks the pipe; its exit status tells why.
    child.stdin.on("error", () => undefined).end(options.input);
    child.on("close", (status, signal) => {
      clearTimeout(timer);
      running.delete(pid);
      if (status === null) reject(new Error(`${program} was ended by ${signal}`));
      else resolve({ status, stdout, stderr });
    });
  });
}

export function runChildBlocking(
  program: string,
  args: string[],
  { env, input, onOutput }: ChildOptions,
  deadline: Deadline,
): Exit {
  const limits = {
    timeout: Math.ceil(deadline()) || 1,
    killSignal: "SIGKILL",
    maxBuffer: 2 ** 30,
    detached: true,
  } as const;
  const { pid, error, status, signal, stdout, stderr } = spawnSync(program, args, {
    env,
    input,
    encoding: "utf8",
    ...limits,
  });
  if (hasCode(error, "ETIMEDOUT")) {
    if (pid > 0) killGroup(pid);
    throw timedOut(program, limits.timeout);
  }
  if (error && !hasCode(error, "EPIPE")) throw error;
  if (status === null) throw new Error(`${program} was ended by ${signal}`);
  onOutput?.(stdout);
  return { status, stdout: onOutput ? "" : stdout, stderr };
}
