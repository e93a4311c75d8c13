import { closeSync } from "node:fs";
import { type Child, spawnWithBun } from "./bun.ts";
import type { Deadline } from "./clock.ts";
import { Failure, tolerate } from "./failure.ts";
import { O_CLOEXEC } from "./files.ts";
import { libc } from "./libc.ts";

export interface Exit {
  status: number;
  stdout: string;
  stderr: string;
}

export interface RunOptions {
  /** Text, or the descriptor of an open file. */
  input?: string | number;
  env?: Record<string, string>;
  /** Takes the output piece by piece, in place of `stdout`, so that a long listing is never held whole. */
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
  const killGroup = tether(child.pid);
  const timeout = Promise.withResolvers<never>();
  const timer = setTimeout(() => {
    // The time that it had tells a program that hung from one that was started too late.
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

/** Empty if `take` has had it. */
async function textOf(stream: AsyncIterable<Uint8Array>, take?: (text: string) => void): Promise<string> {
  const decoder = new TextDecoder();
  let whole = "";
  for await (const bytes of stream) {
    const text = decoder.decode(bytes, { stream: true });
    if (take) take(text);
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

const F_SETFL = 4;
const F_SETOWN = 8;
const F_SETSIG = 10;
const O_ASYNC = 0x2000;
const SIGKILL = 9;

/**
 * Ties a process group to us: the kernel kills it when we end in any way, or call the returned function.
 *
 * An orphan would write a batch that nobody checks afterwards. PR_SET_PDEATHSIG needs code of ours in the child, and
 * misses what a wrapper script starts. But when one end of a pipe closes, the kernel signals the owner of the other.
 */
function tether(group: number): () => void {
  const pipe = Buffer.alloc(8);
  libc("pipe2", pipe, O_CLOEXEC);
  // Both, since either may be the first to close.
  const ends = [pipe.readInt32LE(0), pipe.readInt32LE(4)];
  for (const end of ends) {
    tolerate(["ESRCH"], () => libc("fcntl", end, F_SETOWN, -group));
    libc("fcntl", end, F_SETSIG, SIGKILL);
    libc("fcntl", end, F_SETFL, O_ASYNC);
  }
  return () => ends.forEach(closeSync);
}
