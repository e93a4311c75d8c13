// Debian's packages: installed on this machine, or of any suite and architecture and only unpacked.

import { execFileSync } from "node:child_process";
import { existsSync, globSync, mkdirSync, openSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { STANDARD_PATH } from "../src/host/programs.ts";

const DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg";

/** Installs each package whose file this machine lacks, and says so. */
export function installMissing(packagesByFile: Record<string, string>): void {
  const missing = Object.entries(packagesByFile).flatMap(([file, name]) => (existsSync(file) ? [] : name));
  if (missing.length === 0) return;
  console.error(`==> installing with apt-get: ${missing.join(" ")}`);
  const command = ["DEBIAN_FRONTEND=noninteractive", `PATH=${STANDARD_PATH.join(":")}`, "apt-get", "-qq"];
  for (const args of [["update"], ["install", "--yes", "--no-install-recommends", ...missing]])
    execFileSync(process.getuid?.() === 0 ? "env" : "sudo", [...command, ...args], {
      stdio: ["ignore", "ignore", "inherit"],
    });
}

interface Wanted {
  suite: string;
  architecture: string;
  packages: string[];
}

/** The one that this machine's apt uses, if it is Debian's. */
function debianMirror(): string {
  const repositories = execFileSync("apt-get", ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"], {
    encoding: "utf8",
  });
  return repositories.split("\n").find((uri) => /\/debian\/?$/.test(uri)) ?? "http://deb.debian.org/debian";
}

/** With an apt state of its own that has nothing installed, so that every dependency comes too. */
function download({ suite, architecture, packages }: Wanted, state: string): string[] {
  for (const dir of ["lists/partial", "archives/partial"]) mkdirSync(join(state, dir), { recursive: true });
  writeFileSync(join(state, "status"), "");
  writeFileSync(join(state, "sources.list"), `deb [signed-by=${DEBIAN_KEYRING}] ${debianMirror()} ${suite} main\n`);
  const settings = [
    ...[`Dir::Etc::SourceList=${state}/sources.list`, "Dir::Etc::SourceParts=/dev/null", `Dir::Cache=${state}`],
    ...[`Dir::State::Lists=${state}/lists`, `Dir::State::status=${state}/status`],
    ...[`APT::Architecture=${architecture}`, `APT::Architectures=${architecture}`],
    ...["APT::Sandbox::User=root", "Debug::NoLocking=1"],
  ].flatMap((setting) => ["-o", setting]);
  const apt = (...args: string[]) =>
    execFileSync("apt-get", ["-qq", ...settings, ...args], { stdio: ["ignore", "ignore", "inherit"] });
  apt("update");
  apt("install", "--yes", "--download-only", "--no-install-recommends", ...packages);
  return globSync(join(state, "archives/*.deb"));
}

/** Into `root`, which must exist, and without running any script of theirs. Returns each package's name and version. */
export function unpackDebian(wanted: Wanted, root: string): string[] {
  installMissing({ [DEBIAN_KEYRING]: "debian-archive-keyring" });
  const state = `${root}-apt`;
  const names = download(wanted, state).map((archive) => {
    const tar = join(state, "data.tar");
    execFileSync("dpkg-deb", ["--fsys-tarfile", archive], { stdio: ["ignore", openSync(tar, "w"), "inherit"] });
    execFileSync("tar", ["-xf", tar, "-C", root, "--keep-directory-symlink", "--exclude=./usr/share/locale"]);
    return execFileSync("dpkg-deb", ["--show", archive], { encoding: "utf8" }).trim().replace("\t", " ");
  });
  rmSync(state, { recursive: true });
  return names;
}
