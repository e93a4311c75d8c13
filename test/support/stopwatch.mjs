// Runs inside a node, so that entering it is not measured. Each line of input is a list of chains of calls. The chains run
// at once, and the calls of each in turn. With `weighs`, it also notes the most private memory that ledger had in all.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const ledgers = new Set();

function time({ command, env, input }) {
  const began = performance.now();
  const child = spawn(command[0], command.slice(1), { env: { ...process.env, ...env } });
  if (command[0].endsWith("/ledger")) ledgers.add(child.pid);
  child.on("exit", () => ledgers.delete(child.pid));
  const output = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"]) child[stream].on("data", (text) => (output[stream] += text));
  child.stdin.on("error", (error) => (output.stderr += error.message)).end(input);
  return new Promise((resolve) =>
    child.on("close", (status) =>
      resolve({ ms: performance.now() - began, status, stdout: output.stdout.slice(0, 4000), stderr: output.stderr }),
    ),
  );
}

async function inTurn(calls) {
  const results = [];
  for (const call of calls) results.push(await time(call));
  return results;
}

const privateKiB = (pid) => Number(/RssAnon:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1] ?? 0);

for await (const line of createInterface({ input: process.stdin })) {
  const { chains, weighs } = JSON.parse(line);
  let peakKiB = 0;
  const weigh = () =>
    (peakKiB = Math.max(
      peakKiB,
      [...ledgers].reduce((sum, pid) => sum + privateKiB(pid), 0),
    ));
  const scales = weighs && setInterval(weigh, 20);
  const began = performance.now();
  const results = await Promise.all(chains.map(inTurn));
  clearInterval(scales);
  console.log(JSON.stringify({ ms: performance.now() - began, peakMiB: peakKiB / 1024, results }));
}
