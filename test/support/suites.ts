// Programs of other Debian suites than the machine's. They are unpacked into build/tools, and no package script runs.

import { execFileSync } from "node:child_process";
import { existsSync, globSync, mkdirSync, openSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { TOOLS } from "./paths.ts";

const PACKAGES = {
  bullseye: ["iptables", "nftables"],
  sid: ["iptables", "nftables", "containernetworking-plugins", "containerd"],
  // The whole of the guest that `npm run test:vm` boots.
  trixie:
    `systemd systemd-sysv udev dpkg containerd runc containernetworking-plugins iptables nftables iproute2 util-linux procps
    mount kmod busybox-static bash dash coreutils diffutils findutils grep sed tar hostname base-files base-passwd libc-bin
    libstdc++6 conntrack linux-image-cloud-amd64`.split(/\s+/),
};

export const suiteRoot = (suite) => join(TOOLS, suite, "root");

/** A directory for the front of PATH, with that suite's `nft` and its iptables in nft mode. */
export const suiteTools = (suite) => join(TOOLS, suite, "tools");

/** The one that this machine's apt uses, if it is Debian's. */
function debianMirror() {
  const repositories = execFileSync("apt-get", ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"], {
    encoding: "utf8",
  });
  return repositories.split("\n").find((uri) => /\/debian\/?$/.test(uri)) ?? "http://deb.debian.org/debian";
}

export function unpackSuite(suite) {
  const [home, root, wanted] = [join(TOOLS, suite), suiteRoot(suite), PACKAGES[suite].join(" ")];
  const receipt = join(home, "packages");
  if (existsSync(receipt) && readFileSync(receipt, "utf8") === wanted) return;
  console.error(`==> unpacking from Debian ${suite} into build/tools: ${wanted}`);
  rmSync(home, { recursive: true, force: true });
  for (const dir of ["bin", "sbin", "lib", "lib64"]) {
    mkdirSync(join(root, "usr", dir), { recursive: true });
    symlinkSync(`usr/${dir}`, join(root, dir));
  }
  for (const archive of download(suite, join(home, "apt"))) {
    const tar = join(home, "apt/data.tar");
    execFileSync("dpkg-deb", ["--fsys-tarfile", archive], { stdio: ["ignore", openSync(tar, "w"), "inherit"] });
    execFileSync("tar", [
      "-xf",
      tar,
      "-C",
      root,
      "--keep-directory-symlink",
      "--exclude=./usr/share/doc",
      "--exclude=./usr/share/locale",
    ]);
  }
  rmSync(join(home, "apt"), { recursive: true });
  writeWrappers(suite);
  writeFileSync(receipt, wanted);
}

/** With an apt state of its own that has nothing installed, so that every dependency comes too. */
function download(suite, state) {
  for (const dir of ["lists/partial", "archives/partial"]) mkdirSync(join(state, dir), { recursive: true });
  writeFileSync(join(state, "status"), "");
  writeFileSync(join(state, "sources.list"), `deb [signed-by=${DEBIAN_KEYRING}] ${debianMirror()} ${suite} main\n`);
  const settings = [
    ...[`Dir::Etc::SourceList=${state}/sources.list`, "Dir::Etc::SourceParts=/dev/null", `Dir::Cache=${state}`],
    ...[
      `Dir::State::Lists=${state}/lists`,
      `Dir::State::status=${state}/status`,
      "APT::Sandbox::User=root",
      "Debug::NoLocking=1",
    ],
  ].flatMap((setting) => ["-o", setting]);
  const apt = (...args) =>
    execFileSync("apt-get", ["-qq", ...settings, ...args], { stdio: ["ignore", "ignore", "inherit"] });
  apt("update");
  apt("install", "--yes", "--download-only", "--no-install-recommends", ...PACKAGES[suite]);
  return globSync(join(state, "archives/*.deb"));
}

export const DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg";

/** Each program runs on its own suite's loader and libraries. */
function writeWrappers(suite) {
  const lib = join(suiteRoot(suite), "usr/lib/x86_64-linux-gnu");
  const iptables = ["iptables", "ip6tables"].flatMap((base) => [base, `${base}-save`, `${base}-restore`]);
  mkdirSync(suiteTools(suite));
  for (const name of ["nft", ...iptables]) {
    const program = `"${suiteRoot(suite)}/usr/sbin/${name === "nft" ? 'nft"' : `xtables-nft-multi" ${name}`}`;
    const script = `#!/bin/sh\nXTABLES_LIBDIR="${lib}/xtables" exec "${lib}/ld-linux-x86-64.so.2" --library-path "${lib}" ${program} "$@"\n`;
    writeFileSync(join(suiteTools(suite), name), script, { mode: 0o755 });
  }
}
