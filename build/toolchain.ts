// Bun and Node for either architecture, as the lockfile pins them.

import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod/mini";
import { ARCHITECTURES, type Architecture, HOST } from "./architectures.ts";
import { ROOT, TOOLS } from "./paths.ts";

export interface Locked {
  name: string;
  version: string;
  integrity: string;
  license?: string;
}

const lockfile = z.object({ packages: z.record(z.string(), z.unknown()) });
const lockEntry = z.object({
  name: z.optional(z.string()),
  version: z.string(),
  integrity: z.string(),
  license: z.optional(z.string()),
});

/** `path` is as the lockfile has it, such as `node_modules/zod`. */
export function locked(path: string): Locked {
  const { packages } = lockfile.parse(JSON.parse(readFileSync(join(ROOT, "package-lock.json"), "utf8")));
  return { name: path.replace(/.*node_modules\//, ""), ...lockEntry.parse(packages[path]) };
}

/** `node-with-ffi` is Node 26, for node:ffi. Scripts run on Node 24, because 26 needs libatomic, which a machine may lack. */
export type Tool = "bun" | "node" | "node-with-ffi";

export function packagePathOf(tool: Tool, architecture: Architecture): string {
  const { bun, npm } = ARCHITECTURES[architecture];
  return `node_modules/${{ bun: bun.name, node: `node-linux-${npm}`, "node-with-ffi": `node-with-ffi-${npm}` }[tool]}`;
}

/** npm installs no package for another CPU, so that one is fetched into build/tools. */
export function programOf(tool: Tool, architecture: Architecture = HOST): string {
  const path = packagePathOf(tool, architecture);
  const program = tool === "bun" ? "bin/bun" : "bin/node";
  if (architecture === HOST) return join(ROOT, path, program);
  const { name, version, integrity } = locked(path);
  const kept = join(TOOLS, `${tool}-${version}-${architecture}`);
  if (existsSync(kept)) return kept;

  console.error(`==> fetching ${name}@${version} into build/tools`);
  mkdirSync(TOOLS, { recursive: true });
  const cwd = mkdtempSync(`${kept}-`);
  const archive = execFileSync("npm", ["pack", "--silent", `${name}@${version}`], { cwd, encoding: "utf8" }).trim();
  if (`sha512-${hash("sha512", readFileSync(join(cwd, archive)), "base64")}` !== integrity)
    throw new Error(`${name}@${version} does not have the lockfile's checksum`);
  execFileSync("tar", ["-xzf", archive, `package/${program}`], { cwd });
  renameSync(join(cwd, "package", program), kept);
  rmSync(cwd, { recursive: true });
  return kept;
}
