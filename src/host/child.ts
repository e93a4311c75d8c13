import { spawn, spawnSync } from "node:child_process";
import { hasCode, tolerate } from "./attempt.ts";
import type { Deadline } from "./clock.ts";
import type { Exit } from "./programs.ts";

interface ChildOptions {
  env: Record<string, string | undefined>;
  input?: string;
  descriptor?: number;
}

const running = new Set<number>();
const killGroup = (pid: number) => tolerate(["ESRCH"], () => process.kill(-pid, "SIGKILL"));
process.on("exit", () => running.forEach(killGroup));

export function runChild(program: string, args: string[], options: ChildOptions, deadline: Deadline): Promise<Exit> {
  return new Promise((resolve, reject) => {
    // Its own process group, so that a time-out also ends what a wrapper script started.
    const child = spawn(program, args, {
      env: options.env,
      detached: true,
      stdio: ["pipe", "pipe", "pipe", options.descriptor ?? "ignore"],
    });
    child.on("error", reject);
    const { pid } = child;
    if (pid === undefined) return;
    running.add(pid);
    const timer = setTimeout(() => {
      killGroup(pid);
      reject(new Error(`${program} timed out`));
    }, deadline());

    const [stdout, stderr]: [Buffer[], Buffer[]] = [[], []];
    child.stdout?.on("data", (chunk: Buffer) => stdout.push(chunk));
    child.stderr?.on("data", (chunk: Buffer) => stderr.push(chunk));
    // A child that quits before it has read its input breaks the pipe; its exit status tells why.
    child.stdin?.on("error", () => undefined).end(options.input);
    child.on("close", (status, signal) => {
      clearTimeout(timer);
      running.delete(pid);
      if (status === null) reject(new Error(`${program} was ended by ${signal}`));
      else resolve({ status, stdout: Buffer.concat(stdout).toString(), stderr: Buffer.concat(stderr).toString() });
    });
  });
}

export function runChildBlocking(
  program: string,
  args: string[],
  { env, input }: ChildOptions,
  deadline: Deadline,
): Exit {
  const limits = { timeout: Math.ceil(deadline()), killSignal: "SIGKILL", maxBuffer: 2 ** 30, detached: true } as const;
  const { pid, error, status, signal, stdout, stderr } = spawnSync(program, args, {
    env,
    input,
    encoding: "utf8",
    ...limits,
  });
  if (hasCode(error, "ETIMEDOUT")) {
    if (pid > 0) killGroup(pid);
    throw new Error(`${program} timed out`);
  }
  if (error && !hasCode(error, "EPIPE")) throw error;
  if (status === null) throw new Error(`${program} was ended by ${signal}`);
  return { status, stdout, stderr };
}
