import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

export { sleep };

/** Starts a program. `exited` resolves with its status and output; `line()` with its next line of output. */
export function start([program, ...args], options = {}) {
  const child = spawn(program, args, { env: options.env, cwd: options.cwd });
  const output = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"])
    child[stream].setEncoding("utf8").on("data", (text) => (output[stream] += text));
  child.stdin.on("error", (error) => (output.inputError = error));
  const exited = new Promise((resolve, reject) => {
    child.on("error", reject).on("close", (status, signal) => resolve({ status, signal, ...output }));
  });
  const lines = options.readsLines && createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  async function line() {
    const { value, done } = await lines.next();
    if (done) throw new Error(`${[program, ...args].join(" ")} ended early: ${(await exited).stderr}`);
    return value;
  }
  return { child, output, exited, line };
}

export function run(command, options = {}) {
  const { child, exited } = start(command, options);
  child.stdin.end(options.input);
  return exited;
}

export async function succeed(running) {
  const { status, stdout, stderr } = await running;
  if (status !== 0) throw new Error(`exit status ${status}: ${stdout}${stderr}`);
  return stdout;
}

/**
 * Polls until `check` returns something truthy without throwing. After the first second a slow check is repeated less
 * often, since one that runs `kubectl` or `doctor` would take a core from the work that it waits for.
 */
export async function eventually(what, check, seconds = 30) {
  const began = Date.now();
  let last;
  while (Date.now() < began + seconds * 1000) {
    const checkedAt = Date.now();
    try {
      last = await check();
      if (last) return last;
    } catch (error) {
      last = error;
    }
    const rest = checkedAt - began < 1000 ? 0 : Math.min(500, 3 * (Date.now() - checkedAt));
    await sleep(Math.max(50, rest));
  }
  throw new Error(`gave up waiting until ${what}; last saw: ${last}`);
}

/** Runs `task` for 0 to total - 1, `width` at a time. */
export async function inParallel(total, width, task) {
  let next = 0;
  const worker = async () => {
    while (next < total) await task(next++);
  };
  await Promise.all(Array.from({ length: width }, worker));
}
