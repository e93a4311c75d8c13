// Runs inside a node, so that entering it is not measured. Times one whole process for each line of input.
import { spawnSync } from "node:child_process";
import { createInterface } from "node:readline";

for await (const line of createInterface({ input: process.stdin })) {
  const { command, env, input } = JSON.parse(line);
  const options = { env: { ...process.env, ...env }, input, encoding: "utf8", maxBuffer: 1 << 30 };
  const began = performance.now();
  const { status, stdout, stderr } = spawnSync(command[0], command.slice(1), options);
  console.log(JSON.stringify({ ms: performance.now() - began, status, stdout: stdout.slice(0, 4000), stderr }));
}
