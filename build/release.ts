// Writes a tarball, a .deb, an .rpm and a container image for each architecture, and SHA256SUMS, to build/dist/release.

import { execFileSync, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { cpSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import manifest from "../package.json" with { type: "json" };
import { sha256Of } from "./archive.ts";
import { compile, DIST, ROOT } from "./compile.ts";
import { writeImage } from "./container.ts";
import { thirdPartyNotices } from "./notices.ts";
import type { Architecture } from "./packages.ts";
import { writePackages } from "./packages.ts";

/** npm will not install a package for another CPU, so this one cannot be in the lockfile. It is pinned here instead. */
const ARM64_BUN = {
  spec: `@oven/bun-linux-aarch64@${manifest.devDependencies["@oven/bun-linux-x64-baseline"]}`,
  sha512: "4BXmsSKnjOrlGWqZV4x/oWa7AVoR+B6lCXddMzOAXBIm3t50eslg9wb66gmtW1AamEQ1l1CDvmmruysEhqOWMg==",
};
const SHIPPED = ["README.md", "CHANGELOG.md", "LICENSE", "docs", "deploy", "conflist-examples"];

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

for (const [program, from] of [
  ["dpkg-deb", "dpkg"],
  ["rpmbuild", "rpm"],
] as const) {
  if (spawnSync(program, ["--version"]).status === 0) continue;
  console.error(`a release needs ${program}; on Debian and Ubuntu it is in the package ${from}`);
  process.exit(1);
}

const output = join(DIST, "release");
rmSync(output, { recursive: true, force: true });
const stageOf = (architecture: Architecture) => join(output, `ledger-${manifest.version}-linux-${architecture}`);
const native = join(stageOf("amd64"), "ledger");
compile(native);
compile(join(stageOf("arm64"), "ledger"), "bun-linux-arm64", arm64Bun());

const architectures = ["amd64", "arm64"] as const;
const files = architectures.flatMap((architecture) => {
  const stage = stageOf(architecture);
  const tarball = `${basename(stage)}.tar.gz`;
  for (const path of SHIPPED) cpSync(join(ROOT, path), join(stage, path), { recursive: true });
  writeFileSync(join(stage, "THIRD-PARTY-NOTICES"), thirdPartyNotices());
  execFileSync("tar", ["--owner=0", "--group=0", "--sort=name", "-czf", tarball, basename(stage)], { cwd: output });
  const image = `${basename(stage)}-image.tar`;
  writeImage(join(stage, "ledger"), architecture, join(output, image));
  return [tarball, image, ...writePackages(stage, architecture, native, output)];
});
for (const architecture of architectures) rmSync(stageOf(architecture), { recursive: true });
const sums = files.map((file) => `${sha256Of(join(output, file))}  ${file}\n`);
writeFileSync(join(output, "SHA256SUMS"), sums.join(""));
console.error(`wrote to build/dist/release:\n${sums.join("")}`);
