// The project as a user meets it: a checkout of its own, and a shell that has nothing of this one's.

import { cpSync, existsSync, mkdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "vitest";
import { useDirectory, useNode } from "./fixture.ts";
import { ROOT } from "./paths.ts";
import { run, succeed } from "./processes.ts";

/** Without what `npm test` adds, such as this checkout's own Node. */
export const usersEnv = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^(npm_(package|lifecycle|config_(local_prefix|loglevel))|NODE_ENV|INIT_CWD)/.test(name),
    ),
  ),
  PATH: process.env.PATH.split(":")
    .filter((dir) => !dir.includes("node_modules"))
    .join(":"),
};

export const inDirectory = (cwd, ...command) => succeed(run(command, { cwd, env: usersEnv }));

/** A repository of the working tree, so that the test sees changes that are not committed yet. */
export async function repository() {
  const dir = useDirectory();
  const files = await inDirectory(ROOT, "git", "-c", "safe.directory=*", "ls-files", "-zco", "--exclude-standard");
  for (const file of files.split("\0").filter((name) => name && existsSync(join(ROOT, name)))) {
    mkdirSync(dirname(join(dir, file)), { recursive: true });
    cpSync(join(ROOT, file), join(dir, file));
  }
  const commit = ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test"];
  for (const args of [["init"], ["add", "."], commit]) await inDirectory(dir, "git", ...args);
  return dir;
}

/** `prepare` takes the node, and returns the command that runs `ledger` there. */
export async function expectToRescue(prepare) {
  const node = await useNode({ installed: false });
  await node.deadPod("old", { ports: [80] });
  await node.startPod("new", { ports: [80] });
  const ledger = await prepare(node);
  expect(await node.must([...ledger, "gc"])).toContain("Removed the rules of 1 owner");
  expect(await node.answer(80)).toBe("new");
  return { node, ledger };
}
