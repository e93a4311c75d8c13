// Runs a child process under a deadline, and makes sure that it never outlives this process.

import { closeSync } from "node:fs";
import { type Child, spawnWithBun } from "./bun.ts";
import type { Deadline } from "./clock.ts";
import { Failure, tolerate } from "./failure.ts";
import { O_CLOEXEC } from "./files.ts";
import { libc } from "./libc.ts";

const F_SETFL = 4;
const F_SETOWN = 8;
const F_SETSIG = 10;
const O_ASYNC = 0x2000;
const SIGKILL = 9;

export interface Exit {
  status: number;
  stdout: string;
  stderr: string;
}

export interface RunOptions {
  /** Text, or the descriptor of an open file. */
  input?: string | number;
  env?: Record<string, string>;
  /** Receives stdout in pieces, so that a long listing is never held in memory. `Exit.stdout` is then empty. */
  onOutput?(text: string): void;
}

interface ChildOptions extends Omit<RunOptions, "env"> {
  env: Record<string, string | undefined>;
}

export async function runChild(
  program: string,
  args: string[],
  options: ChildOptions,
  deadline: Deadline,
): Promise<Exit> {
  const allowedMs = deadline();
  const child = spawnWithBun(program, args, options) ?? (await spawnWithNode(program, args, options));
  const killGroup = tieGroupToParent(child.pid);
  const timeout = Promise.withResolvers<never>();
  const timer = setTimeout(() => {
    // The allowed time shows whether the program hung or was only started too late.
    timeout.reject(
      new Failure("out-of-time", `${program} timed out in the ${(allowedMs / 1000).toFixed(1)} s that were left`),
    );
  }, allowedMs);
  try {
    const finished = Promise.all([child.ended, textOf(child.stdout, options.onOutput), textOf(child.stderr)]);
    const [status, stdout, stderr] = await Promise.race([finished, timeout.promise]);
    if (typeof status === "string") throw new Error(`${program} was ended by ${status}`);
    return { status, stdout, stderr };
  } finally {
    clearTimeout(timer);
    killGroup();
  }
}

/** Returns an empty string if `onText` is given, since the text goes there instead. */
async function textOf(stream: AsyncIterable<Uint8Array>, onText?: (text: string) => void): Promise<string> {
  const decoder = new TextDecoder();
  let whole = "";
  for await (const bytes of stream) {
    const text = decoder.decode(bytes, { stream: true });
    if (onText) onText(text);
    else whole += text;
  }
  return whole;
}

async function spawnWithNode(program: string, args: string[], { env, input }: ChildOptions): Promise<Child> {
  const { spawn } = process.getBuiltinModule("node:child_process");
  const child = spawn(program, args, { env, detached: true, stdio: [typeof input === "number" ? input : "pipe"] });
  await new Promise((resolve, reject) => child.on("spawn", resolve).on("error", reject));
  // A child that quits before it has read its input breaks the pipe; its exit status tells why.
  child.stdin?.on("error", () => undefined).end(input);
  const { pid, stdout, stderr } = child;
  if (pid === undefined || !stdout || !stderr) throw new Error(`${program} did not start`);
  const ended = new Promise<number | string>((resolve) =>
    child.on("exit", (status, signal) => resolve(status ?? `${signal}`)),
  );
  return { pid, stdout, stderr, ended };
}

/**
 * Has the kernel kill a process group when this process ends for any reason, or calls the returned function.
 *
 * An orphaned child would write a batch of rules that nobody rechecks. PR_SET_PDEATHSIG does not help: it needs our
 * code to run in the child, and misses what a wrapper script starts. Instead this uses a pipe with O_ASYNC. When one
 * end closes, the kernel sends a signal, here SIGKILL, to the owner of the other end.
 */
function tieGroupToParent(group: number): () => void {
  const pipe = Buffer.alloc(8);
  libc("pipe2", pipe, O_CLOEXEC);
  // Both ends are set up, because either may close first.
  const ends = [pipe.readInt32LE(0), pipe.readInt32LE(4)];
  for (const end of ends) {
    tolerate(["ESRCH"], () => libc("fcntl", end, F_SETOWN, -group));
    libc("fcntl", end, F_SETSIG, SIGKILL);
    libc("fcntl", end, F_SETFL, O_ASYNC);
  }
  return () => ends.forEach(closeSync);
}
