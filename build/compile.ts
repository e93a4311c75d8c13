// The two binaries. Each is the same program, sealed with its checksum.

import { mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { seal } from "../src/host/own-binary.ts";
import { ARCHITECTURES, type Architecture, HOST } from "./architectures.ts";
import { exec } from "./exec.ts";
import { ROOT } from "./paths.ts";
import { programOf } from "./toolchain.ts";

export const bundle = (flags: string[]): Promise<string> =>
  exec(programOf("bun"), ["build", "src/main.ts", "--minify", ...flags], { cwd: ROOT });

/** By rename, since a test may be running the old one. */
async function place(output: string, write: (temporary: string) => Promise<unknown>): Promise<void> {
  mkdirSync(dirname(output), { recursive: true });
  await write(`${output}.new`);
  seal(`${output}.new`);
  renameSync(`${output}.new`, output);
}

function withBun(output: string, architecture: Architecture = HOST): Promise<void> {
  // Root must not obey a .env or bunfig.toml in its directory.
  const closed = ["--no-compile-autoload-dotenv", "--no-compile-autoload-bunfig"];
  // Split, so that a plugin call does not load the command line. For the JIT policy, see src/host/bun.ts.
  // Linking a chunk costs more than passing over code that is not called, so the small ones are merged.
  const startUp = ["--bytecode", "--format=esm", "--splitting", "--min-chunk-size=200000", "--compile-jit-policy=100"];
  // Bun exits before `main` if its working directory was deleted, unless it is told one. This one changes nothing.
  const cwd = "--compile-exec-argv=--cwd=/proc/self/cwd";
  const { target } = ARCHITECTURES[architecture].bun;
  const platform = [`--target=${target}`, `--compile-executable-path=${programOf("bun", architecture)}`];
  return place(output, (path) => bundle(["--compile", ...startUp, ...closed, cwd, ...platform, `--outfile=${path}`]));
}

const withPkg = (output: string, architecture: Architecture = HOST): Promise<void> =>
  place(output, async (path) => {
    const work = mkdtempSync(join(tmpdir(), "ledger-sea-"));
    const script = join(work, "ledger.cjs");
    await bundle(["--target=node", "--format=cjs", `--outfile=${script}`]);
    await exec(programOf("node-with-ffi"), ["build/sea.ts", script, architecture, path], { cwd: ROOT });
    rmSync(work, { recursive: true });
  });

/** By the name of each binary, what builds it. */
export const BINARIES = { ledger: withBun, "ledger-pkg": withPkg };
export type Binary = keyof typeof BINARIES;
