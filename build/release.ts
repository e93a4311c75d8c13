// Writes a tarball for each architecture, and SHA256SUMS, to build/dist/release.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { cpSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import manifest from "../package.json" with { type: "json" };
import { compile, DIST, ROOT } from "./compile.ts";
import { thirdPartyNotices } from "./notices.ts";

/** npm will not install a package for another CPU, so this one cannot be in the lockfile. It is pinned here instead. */
const ARM64_BUN = {
  spec: `@oven/bun-linux-aarch64@${manifest.devDependencies["@oven/bun-linux-x64-baseline"]}`,
  sha512: "4BXmsSKnjOrlGWqZV4x/oWa7AVoR+B6lCXddMzOAXBIm3t50eslg9wb66gmtW1AamEQ1l1CDvmmruysEhqOWMg==",
};
const SHIPPED = ["README.md", "LICENSE", "docs", "deploy", "conflist-examples"];

function arm64Bun(): string {
  const dir = join(ROOT, "build/tools/bun-arm64");
  mkdirSync(dir, { recursive: true });
  const archive = join(dir, `${ARM64_BUN.spec.slice(1).replace(/[/@]/g, "-")}.tgz`);
  if (!existsSync(archive)) execFileSync("npm", ["pack", "--silent", ARM64_BUN.spec], { cwd: dir });
  if (createHash("sha512").update(readFileSync(archive)).digest("base64") !== ARM64_BUN.sha512) {
    throw new Error(`${archive} does not have the pinned checksum`);
  }
  execFileSync("tar", ["-xzf", archive], { cwd: dir });
  return join(dir, "package/bin/bun");
}

const output = join(DIST, "release");
rmSync(output, { recursive: true, force: true });
const builders = {
  amd64: (binary: string) => compile(binary),
  arm64: (binary: string) => compile(binary, "bun-linux-arm64", arm64Bun()),
};
const sums = Object.entries(builders).map(([architecture, build]) => {
  const name = `ledger-${manifest.version}-linux-${architecture}`;
  const stage = join(output, name);
  build(join(stage, "ledger"));
  for (const path of SHIPPED) cpSync(join(ROOT, path), join(stage, path), { recursive: true });
  writeFileSync(join(stage, "THIRD-PARTY-NOTICES"), thirdPartyNotices());
  execFileSync("tar", ["--owner=0", "--group=0", "--sort=name", "-czf", `${name}.tar.gz`, name], { cwd: output });
  rmSync(stage, { recursive: true });
  return `${createHash("sha256")
    .update(readFileSync(`${stage}.tar.gz`))
    .digest("hex")}  ${name}.tar.gz\n`;
});
writeFileSync(join(output, "SHA256SUMS"), sums.join(""));
console.error(`wrote to build/dist/release:\n${sums.join("")}`);
