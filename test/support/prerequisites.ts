// Installs what the demo, the tests and the benchmark need, and says so.

import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { HOST } from "../../build/architectures.ts";
import { installMissing } from "../../build/debian.ts";
import { debianFiles } from "../../build/libc.ts";
import { LIBRARIES, PLUGINS, ROOT, SYSTEM_PATH, TOOLS } from "./paths.ts";
import { unpackSuite } from "./suites.ts";

/** Debian or Ubuntu package, by a file that it brings. */
const BASICS = {
  "/usr/sbin/iptables-legacy": "iptables",
  "/usr/sbin/nft": "nftables",
  "/usr/sbin/conntrack": "conntrack",
  "/bin/ip": "iproute2",
  [`${PLUGINS}/portmap`]: "containernetworking-plugins",
};
const FOR_TESTS = {
  "/usr/sbin/runc": "runc",
  "/usr/sbin/ipset": "ipset",
  "/usr/sbin/ufw": "ufw",
  "/usr/bin/podman": "podman",
  "/usr/share/doc/busybox-static": "busybox-static",
  "/usr/bin/systemd-analyze": "systemd",
  "/usr/bin/git": "git",
  "/usr/bin/time": "time",
  [`${LIBRARIES}/libatomic.so.1`]: "libatomic1",
  "/bin/ps": "procps",
  "/usr/bin/strace": "strace",
  "/usr/bin/openssl": "openssl",
  "/usr/bin/zsh": "zsh",
  "/usr/bin/fish": "fish",
};
/** Unpacked and not installed: installing would start their daemons, and dockerd would change the host's firewall. */
const UNPACKED = {
  "usr/bin/containerd": ["containerd"],
  "usr/sbin/dockerd": ["docker.io"],
  "usr/lib/podman/netavark": ["netavark"],
  "usr/bin/promtool": ["promtool", "prometheus"],
};

const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive", PATH: `${process.env.PATH}:${SYSTEM_PATH}` };
const say = (text) => console.error(`==> ${text}`);
const exec = (program, args, cwd) => execFileSync(program, args, { env, cwd, stdio: ["ignore", "ignore", "inherit"] });
const works = (program, ...args) => spawnSync(program, args, { env }).status === 0;

let isUpdated = false;
function updateApt() {
  if (!isUpdated) exec("apt-get", ["update", "-qq"]);
  isUpdated = true;
}

function unpack(file, candidates) {
  const root = join(TOOLS, "debian");
  // Ubuntu keeps dockerd in bin.
  if ([file, file.replace("sbin", "bin")].some((each) => existsSync(join(root, each)))) return;
  updateApt();
  const name = candidates.find((each) => works("apt-get", "download", "--print-uris", each)) ?? candidates[0];
  say(`unpacking ${name} into build/tools`);
  mkdirSync(root, { recursive: true });
  const scratch = mkdtempSync(join(TOOLS, "download-"));
  exec("apt-get", ["download", "-qq", "-o", "APT::Sandbox::User=root", name], scratch);
  for (const archive of readdirSync(scratch)) exec("dpkg", ["-x", join(scratch, archive), root]);
  rmSync(scratch, { recursive: true });
}

/** By a program of each, conda-forge's packages. */
const FROM_CONDA_FORGE = {
  kubelet: "kubernetes-node=1.34",
  "kube-apiserver": "kubernetes-server=1.34",
  kubectl: "kubernetes-client=1.34",
  helm: "kubernetes-helm=4",
  etcd: "etcd",
  cnitool: "cni",
  nomad: "nomad",
};

function installFromCondaForge(dir, packagesByProgram) {
  const prefix = join(TOOLS, dir);
  const packages = Object.values(packagesByProgram);
  if (Object.keys(packagesByProgram).every((name) => existsSync(join(prefix, "bin", name)))) return;
  let manager = ["micromamba", "mamba", "conda"].find((name) => works(name, "--version"));
  if (!manager) {
    updateApt();
    if (!works("apt-get", "download", "--print-uris", "micromamba")) {
      say("these tests need micromamba, mamba or conda, to install Kubernetes and Nomad from conda-forge");
      process.exit(1);
    }
    installMissing({ "/usr/bin/micromamba": (manager = "micromamba") });
  }
  say(`installing from conda-forge into build/tools, with ${manager}: ${packages.join(" ")}`);
  rmSync(prefix, { recursive: true, force: true });
  exec(manager, ["create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", ...packages]);
}

/** Namespaces need root, so a script that lacks it runs itself again under sudo. */
function becomeRoot() {
  if (process.getuid() === 0) return;
  say("making namespaces needs root: running again with sudo");
  const { status } = spawnSync("sudo", ["--preserve-env", "env", `PATH=${process.env.PATH}`, ...process.argv], {
    stdio: "inherit",
  });
  process.exit(status ?? 1);
}

export function prepareBasics() {
  becomeRoot();
  installMissing(BASICS);
}

function prepareRuntimes() {
  prepareBasics();
  installMissing(FOR_TESTS);
  for (const [file, candidates] of Object.entries(UNPACKED)) unpack(file, candidates);
  // Several test files build an image, and must not unpack these at the same time.
  debianFiles(HOST);
}

/** Needs apt alone. */
export function prepareTests() {
  prepareRuntimes();
  for (const suite of ["bullseye", "sid", "sid-docker", "trixie-firewalld"]) unpackSuite(suite);
  exec(process.execPath, [join(ROOT, "build/pkg.ts")]);
}

export function prepareCluster() {
  prepareRuntimes();
  installFromCondaForge("conda", FROM_CONDA_FORGE);
  installFromCondaForge("podman", { podman: "podman=5.8", "../lib/podman/netavark": "netavark=1.17" });
  for (const version of ["1.24", "1.32"])
    installFromCondaForge(`kubernetes-${version}`, { "kube-proxy": `kubernetes-node=${version}` });
}

export function prepareRelease() {
  prepareRuntimes();
  // The release would install rpm itself, but apt must not run beside other tests.
  installMissing({
    "/usr/bin/rpmbuild": "rpm",
    "/usr/bin/qemu-aarch64": "qemu-user",
    "/usr/bin/lintian": "lintian",
    "/usr/bin/skopeo": "skopeo",
  });
}

export function prepareVm() {
  prepareBasics();
  installMissing({
    ...FOR_TESTS,
    "/usr/bin/qemu-system-x86_64": "qemu-system-x86",
    "/usr/bin/qemu-system-aarch64": "qemu-system-arm",
    "/sbin/mke2fs": "e2fsprogs",
    "/sbin/depmod": "kmod",
  });
  for (const suite of ["trixie-amd64", "trixie-arm64"]) unpackSuite(suite);
}
