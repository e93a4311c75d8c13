// Writes all that is released to build/dist/release. Two runs on one commit give the same bytes.

import { cpSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import manifest from "../package.json" with { type: "json" };
import { ALL_ARCHITECTURES, ARCHITECTURES, type Architecture, HOST } from "./architectures.ts";
import { sha256Of } from "./archive.ts";
import { BINARIES, type Binary } from "./compile.ts";
import { type Built, tagOf, writeImage } from "./container.ts";
import { installMissing } from "./debian.ts";
import { exec, tar } from "./exec.ts";
import { writeLibc } from "./libc.ts";
import { noticesFor } from "./notices.ts";
import { writePackages } from "./packages.ts";
import { DIST, ROOT } from "./paths.ts";
import { sbom } from "./sbom.ts";

const SHIPPED = ["README.md", "CHANGELOG.md", "SECURITY.md", "LICENSE", "docs", "deploy", "conflist-examples"];
const { version } = manifest;
const output = join(DIST, "release");
const stages = join(output, "stages");

const stageOf = (binary: Binary, architecture: Architecture) =>
  join(stages, `${binary}-${version}-linux-${architecture}`);

/** All that its tarball holds. The binary is called `ledger` in either. */
async function stage(binary: Binary, architecture: Architecture): Promise<Built> {
  const dir = stageOf(binary, architecture);
  const path = join(dir, "ledger");
  await BINARIES[binary](path, architecture);
  for (const each of SHIPPED) cpSync(join(ROOT, each), join(dir, each), { recursive: true });
  cpSync(join(ROOT, "build/ledger-with-libc"), join(dir, "ledger-with-libc"));
  writeLibc(binary, architecture, dir);
  writeFileSync(join(dir, "THIRD-PARTY-NOTICES"), await noticesFor(binary));
  return { binary, architecture, path };
}

/** Each of these returns the names of what it wrote. */
async function tarball({ path }: Built): Promise<string> {
  const name = basename(dirname(path));
  await tar(["-czf", join(output, `${name}.tar.gz`), name], stages);
  return `${name}.tar.gz`;
}

async function image(name: string, binary: Binary, builds: Built[]): Promise<string> {
  await writeImage(builds, tagOf(binary), join(output, `${name}-image.tar`));
  return `${name}-image.tar`;
}

async function release(binary: Binary): Promise<string[]> {
  const builds = await Promise.all(ALL_ARCHITECTURES.map((architecture) => stage(binary, architecture)));
  const native = join(stageOf(binary, HOST), "ledger");
  const perArchitecture = (built: Built) => [
    image(basename(dirname(built.path)), binary, [built]),
    writePackages(dirname(built.path), built.architecture, native, output),
  ];
  const written = await Promise.all([
    image(`${binary}-${version}`, binary, builds),
    ...builds.map(tarball),
    ...(binary === "ledger" ? builds.flatMap(perArchitecture) : []),
  ]);
  return written.flat();
}

installMissing({
  "/usr/bin/rpmbuild": "rpm",
  "/usr/bin/git": "git",
  [`/usr/lib/${ARCHITECTURES[HOST].gnu}-linux-gnu/libatomic.so.1`]: "libatomic1",
});
process.umask(0o022);
process.env.SOURCE_DATE_EPOCH ??= (await exec("git", ["log", "-1", "--format=%ct"], { cwd: ROOT })).trim();
rmSync(output, { recursive: true, force: true });
mkdirSync(stages, { recursive: true });

const bill = `ledger-${version}.cdx.json`;
writeFileSync(join(output, bill), await sbom());
const files = [bill, ...(await Promise.all([release("ledger"), release("ledger-pkg")])).flat()];
rmSync(stages, { recursive: true });
const sums = files.sort().map((file) => `${sha256Of(join(output, file))}  ${file}\n`);
writeFileSync(join(output, "SHA256SUMS"), sums.join(""));
console.error(`wrote to build/dist/release:\n${sums.join("")}`);
