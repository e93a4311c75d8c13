import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ALL_ARCHITECTURES, ARCHITECTURES, HOST } from "../../build/architectures.ts";
import { unpackDebian } from "../../build/debian.ts";
import { LIBRARIES, TOOLS } from "./paths.ts";

const GUEST =
  `containernetworking-plugins iptables nftables iproute2 util-linux procps mount kmod busybox-static bash dash coreutils
  diffutils findutils grep sed tar hostname base-files base-passwd libc-bin libstdc++6 conntrack dpkg systemd systemd-sysv udev`.split(
    /\s+/,
  );

const PACKAGES = {
  // The last suite whose plugins have flannel's.
  bullseye: ["iptables", "nftables", "containernetworking-plugins"],
  // The first with StrictForwardPorts. It runs in a chroot, so it brings its own Python and D-Bus.
  "trixie-firewalld": ["firewalld", "nftables", "iptables"],
  sid: ["iptables", "nftables", "containernetworking-plugins", "containerd"],
  "sid-docker": ["docker.io", "docker-cli"],
  // The whole of each guest that `npm run test:vm` boots.
  "trixie-amd64": [...GUEST, "containerd", "runc", "linux-image-cloud-amd64"],
  "trixie-arm64": [...GUEST, "linux-image-cloud-arm64"],
};

export const suiteRoot = (suite) => join(TOOLS, suite, "root");

/** A directory for the front of PATH, with that suite's `nft` and its iptables in nft mode. */
export const suiteTools = (suite) => join(TOOLS, suite, "tools");

export function unpackSuite(suite) {
  const home = join(TOOLS, suite);
  const root = suiteRoot(suite);
  const wanted = PACKAGES[suite].join(" ");
  const receipt = join(home, "packages");
  if (existsSync(receipt) && readFileSync(receipt, "utf8") === wanted) return;
  console.error(`==> unpacking from Debian ${suite} into build/tools: ${wanted}`);
  rmSync(home, { recursive: true, force: true });
  for (const dir of ["bin", "sbin", "lib", "lib64"]) {
    mkdirSync(join(root, "usr", dir), { recursive: true });
    symlinkSync(`usr/${dir}`, join(root, dir));
  }
  const architecture = ALL_ARCHITECTURES.find((each) => suite.endsWith(each)) ?? HOST;
  unpackDebian({ suite: suite.replace(/-.*/, ""), architecture, packages: PACKAGES[suite] }, root);
  writeWrappers(suite);
  writeFileSync(receipt, wanted);
}

function writeWrappers(suite) {
  const iptables = ["iptables", "ip6tables"].flatMap((base) => [base, `${base}-save`, `${base}-restore`]);
  mkdirSync(suiteTools(suite));
  for (const name of ["nft", ...iptables]) {
    const script = wrapperOf(suite, name === "nft" ? name : `xtables-nft-multi ${name}`);
    writeFileSync(join(suiteTools(suite), name), script, { mode: 0o755 });
  }
}

/** A script that runs a command of the suite's /usr/sbin on that suite's loader and libraries. */
export function wrapperOf(suite, command) {
  const lib = join(suiteRoot(suite), LIBRARIES);
  const loader = `"${lib}/${ARCHITECTURES[HOST].loader}" --library-path "${lib}"`;
  return `#!/bin/sh\nXTABLES_LIBDIR="${lib}/xtables" exec ${loader} "${suiteRoot(suite)}"/usr/sbin/${command} "$@"\n`;
}
