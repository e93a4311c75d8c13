import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { unpackDebian } from "../../build/debian.ts";
import { TOOLS } from "./paths.ts";

const PACKAGES = {
  // The last suite whose plugins have flannel's.
  bullseye: ["iptables", "nftables", "containernetworking-plugins"],
  // The first with StrictForwardPorts. It runs in a chroot, so it brings its own Python and D-Bus.
  "trixie-firewalld": ["firewalld", "nftables", "iptables"],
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
  unpackDebian({ suite: suite.replace(/-.*/, ""), architecture: "amd64", packages: PACKAGES[suite] }, root);
  writeWrappers(suite);
  writeFileSync(receipt, wanted);
}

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
