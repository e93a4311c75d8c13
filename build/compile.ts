import { execFileSync } from "node:child_process";
import { mkdirSync, renameSync } from "node:fs";
import { dirname, join } from "node:path";
import { seal } from "../src/host/seal.ts";

export const ROOT = join(import.meta.dirname, "..");
export const DIST = join(ROOT, "build/dist");

/** The baseline build runs on CPUs without AVX2. */
const BUN = join(ROOT, "node_modules/@oven/bun-linux-x64-baseline/bin/bun");

export function bundle(flags: string[], output: string, finish?: (path: string) => void): void {
  mkdirSync(dirname(output), { recursive: true });
  const args = ["build", "src/main.ts", "--minify", ...flags];
  execFileSync(BUN, [...args, "--outfile", `${output}.new`], { cwd: ROOT, stdio: ["ignore", "ignore", "inherit"] });
  finish?.(`${output}.new`);
  renameSync(`${output}.new`, output);
}

/** `runtime` is the Bun that the output is made from. Root must not obey a .env or bunfig.toml in its directory. */
export function compile(output: string, target = "bun-linux-x64-baseline", runtime = BUN): void {
  const closed = ["--no-compile-autoload-dotenv", "--no-compile-autoload-bunfig"];
  // Split, so that a plugin call does not load the command line. For the JIT policy, see src/host/bun.ts.
  const startUp = ["--bytecode", "--format=esm", "--splitting", "--compile-jit-policy=100"];
  // Bun exits before `main` if its working directory was deleted, unless it is told one. This one changes nothing.
  const cwd = "--compile-exec-argv=--cwd=/proc/self/cwd";
  const platform = [`--target=${target}`, `--compile-executable-path=${runtime}`];
  bundle(["--compile", ...startUp, ...closed, cwd, ...platform], output, seal);
}
