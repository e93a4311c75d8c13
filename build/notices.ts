import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod/mini";
import { ROOT } from "./compile.ts";

const lockfile = z.object({
  packages: z.record(z.string(), z.object({ dev: z.optional(z.boolean()), license: z.optional(z.string()) })),
});

const BUN = `The binary contains the Bun runtime (MIT), which links JavaScriptCore (LGPL-2.1) and other libraries.
Their licences, and how to relink them, are at https://github.com/oven-sh/bun/blob/main/LICENSE.md`;

/** The licences of what is compiled into the binary. */
export function thirdPartyNotices(): string {
  const { packages } = lockfile.parse(JSON.parse(readFileSync(join(ROOT, "package-lock.json"), "utf8")));
  const notices = Object.entries(packages)
    .filter(([path, { dev }]) => path !== "" && !dev)
    .map(([path, { license }]) => {
      const files = readdirSync(join(ROOT, path)).filter((name) => /^(licen[cs]e|notice)/i.test(name));
      const texts = files.map((name) => readFileSync(join(ROOT, path, name), "utf8"));
      return [`${path.replace(/.*node_modules\//, "")} (${license ?? "see below"})`, ...texts].join("\n\n");
    });
  return [BUN, ...notices].join(`\n\n${"-".repeat(80)}\n`);
}
