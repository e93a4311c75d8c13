// Images of today's ledger, of another build of it, and of the first release.

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, statSync, symlinkSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { HOST } from "../../build/architectures.ts";
import { writeImage } from "../../build/container.ts";
import { seal } from "../../src/host/own-binary.ts";
import { useDirectory } from "./fixture.ts";
import { BINARIES, ROOT } from "./paths.ts";
import { run, succeed } from "./processes.ts";

const FIRST_RELEASE = "9d24e00";

/** The commit of each release, oldest first. Add one as soon as it is released. */
export const RELEASES = [FIRST_RELEASE, "9b8f96a", "c023a88"];

export const git = (...args) =>
  execFileSync("git", ["-c", "safe.directory=*", ...args], { cwd: ROOT, encoding: "utf8" });

export async function imageOf(binary, tag) {
  const archive = join(useDirectory(), "image.tar");
  await writeImage([{ binary: "ledger", architecture: HOST, path: binary }], tag, archive);
  return { archive, name: `localhost/ledger:${tag}`, binary };
}

/** The same program with another checksum, which is all that tells builds apart. */
export function nextImage() {
  const binary = join(useDirectory(), "ledger");
  copyFileSync(BINARIES.bun, binary);
  truncateSync(binary, statSync(binary).size - 1);
  seal(binary);
  return imageOf(binary, "next");
}

/** Built from the repository's history, with its own DaemonSet. */
export async function firstRelease() {
  const cwd = useDirectory();
  git("archive", `--output=${cwd}/source.tar`, FIRST_RELEASE);
  execFileSync("tar", ["-xf", "source.tar"], { cwd });
  await succeed(run(["npm", "ci", "--omit=dev", "--ignore-scripts", "--prefix", cwd], { cwd }));
  mkdirSync(join(cwd, "node_modules/@oven"), { recursive: true });
  symlinkSync(
    join(ROOT, "node_modules/@oven/bun-linux-x64-baseline"),
    join(cwd, "node_modules/@oven/bun-linux-x64-baseline"),
  );
  await succeed(run([process.execPath, "build/bun.ts"], { cwd }));
  // Its DaemonSet copies the binary out of the image, which today's image has no program for.
  const daemonSet = git("show", `${FIRST_RELEASE}:deploy/daemonset.yaml`).replace("[cp,", "[busybox, cp,");
  return { ...(await imageOf(join(cwd, "build/dist/ledger"), "0.1.0")), daemonSet };
}

/** The image and the chart of the latest release, which is built from the history with today's packages. */
export async function latestRelease() {
  const cwd = useDirectory();
  git("archive", `--output=${cwd}/source.tar`, RELEASES.at(-1));
  execFileSync("tar", ["-xf", "source.tar"], { cwd });
  symlinkSync(join(ROOT, "node_modules"), join(cwd, "node_modules"));
  await succeed(run([process.execPath, "build/bun.ts"], { cwd }));
  const { version } = JSON.parse(git("show", `${RELEASES.at(-1)}:package.json`));
  return { ...(await imageOf(join(cwd, "build/dist/ledger"), version)), chart: join(cwd, "deploy/helm/ledger") };
}
