// Commands on files, run in this process: they need neither root nor a node.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { runCommand } from "../../src/cli/dispatch.ts";
import { useDirectory } from "./fixture.ts";
import { ROOT } from "./paths.ts";

export const fixture = (name) => readFileSync(join(ROOT, "test/fixtures", name), "utf8");

/** The last argument is the flag that takes the file. */
export async function runOn(content, ...args) {
  const path = join(useDirectory(), "file");
  writeFileSync(path, content);
  const output = { stdout: "", stderr: "" };
  const stdio = {
    out: (text) => (output.stdout += text),
    err: (text) => (output.stderr += text),
    wantsColour: () => false,
    columns: () => undefined,
  };
  const status = await runCommand([...args, path], stdio);
  return { status, ...output };
}
