// What others have written that is compiled into a binary, and under which licences.

import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as z from "zod/mini";
import { distinct, once } from "../src/host/collections.ts";
import { HOST } from "./architectures.ts";
import { type Binary, bundle } from "./compile.ts";
import { ROOT } from "./paths.ts";
import { locked, packagePathOf } from "./toolchain.ts";

const metafile = z.object({ inputs: z.record(z.string(), z.unknown()) });

/** Their paths in the lockfile, by the bundler's own account. */
export const bundledPackages = once(async (): Promise<string[]> => {
  const work = mkdtempSync(join(tmpdir(), "ledger-bundle-"));
  await bundle(["--target=bun", `--outdir=${work}`, `--metafile=${work}/meta.json`]);
  const { inputs } = metafile.parse(JSON.parse(readFileSync(join(work, "meta.json"), "utf8")));
  rmSync(work, { recursive: true });
  return distinct(
    Object.keys(inputs).flatMap((path) => /(?:node_modules\/(?:@[^/]+\/)?[^/]+\/?)+(?=\/)/.exec(path)?.[0] ?? []),
  ).sort();
});

const BUN = `The binary contains the Bun runtime (MIT), which links JavaScriptCore (LGPL-2.1) and other libraries.
Their licences, and how to relink them, are at https://github.com/oven-sh/bun/blob/main/LICENSE.md
Bun's source is in that repository, under the tag bun-v${locked(packagePathOf("bun", HOST)).version}.
That tag names the commit of https://github.com/oven-sh/WebKit that is the source of its JavaScriptCore.`;

function noticeOf(path: string): string {
  const { name, version, license = "see below" } = locked(path);
  const files = readdirSync(join(ROOT, path)).filter((file) => /^(licen[cs]e|notice)/i.test(file));
  const texts = files.map((file) => readFileSync(join(ROOT, path, file), "utf8"));
  return [`${name} ${version} (${license})`, ...texts].join("\n\n");
}

export async function noticesFor(binary: Binary): Promise<string> {
  const runtime = binary === "ledger" ? BUN : noticeOf(packagePathOf("node-with-ffi", HOST));
  return [runtime, ...(await bundledPackages()).map(noticeOf)].join(`\n\n${"-".repeat(80)}\n`);
}
