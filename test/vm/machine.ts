// A Debian guest under qemu, in software emulation and without a network card.

import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { ARCHITECTURES } from "../../build/architectures.ts";
import { inDirectory, repository } from "../support/checkout.ts";
import { useDirectory } from "../support/fixture.ts";
import { BUSYBOX } from "../support/image.ts";
import { run } from "../support/processes.ts";
import { suiteRoot } from "../support/suites.ts";

/** Debian's cloud kernels have NVMe and ext4 built in, so they need no initrd. Each guest reports on `tty`. */
const MACHINES = {
  amd64: { qemu: ["qemu-system-x86_64", "-cpu", "max,la57=off", "-serial", "null"], tty: "ttyS1" },
  arm64: { qemu: ["qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a72"], tty: "ttyAMA0" },
};

const filesOf = (architecture) => ({
  "etc/hostname": "ledger-guest\n",
  "etc/hosts": "127.0.0.1 localhost\n",
  "etc/resolv.conf": "nameserver 127.0.0.1\n",
  "etc/machine-id": `${"1".repeat(32)}\n`,
  "etc/cni/net.d/.keep": "",
  "var/lib/dpkg/status": "",
  // As Debian ships it, the plugins are looked for in /usr/lib/cni.
  "etc/containerd/config.toml": `version = 2
    [plugins."io.containerd.grpc.v1.cri"]
    sandbox_image = "${BUSYBOX}"
    disable_apparmor = true
    cni = { bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d" }`,
  "etc/systemd/system/guest.service": `[Unit]
    After=containerd.service
    [Service]
    ExecStart=/project/test/vm/${architecture}.sh
    StandardOutput=tty
    TTYPath=/dev/${MACHINES[architecture].tty}`,
  // What iptables-persistent does.
  "etc/systemd/system/netfilter-persistent.service": `[Unit]
    ConditionPathExists=/saved.rules
    [Service]
    Type=oneshot
    ExecStart=/usr/sbin/iptables-restore /saved.rules`,
});

const exec = (program, ...args) => execFileSync(program, args, { stdio: ["ignore", "ignore", "inherit"] });

/** What the packages' own scripts would have done, and our files. */
function furnish(root, architecture) {
  const link = (target, path) => {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    rmSync(join(root, path), { recursive: true, force: true });
    symlinkSync(target, join(root, path));
  };
  for (const [path, text] of Object.entries(filesOf(architecture))) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), text);
  }
  for (const dir of ["proc", "sys", "dev", "run", "tmp", "root", "opt", "var/log"])
    mkdirSync(join(root, dir), { recursive: true });
  for (const name of ["passwd", "group"])
    cpSync(join(root, `usr/share/base-passwd/${name}.master`), join(root, "etc", name));
  link("/run", "var/run");
  for (const base of ["iptables", "ip6tables"]) {
    for (const action of ["", "-save", "-restore"]) {
      link(`/usr/sbin/${base}-nft${action}`, `etc/alternatives/${base}${action}`);
      link(`/etc/alternatives/${base}${action}`, `usr/sbin/${base}${action}`);
    }
  }
  for (const unit of ["guest", "netfilter-persistent", "containerd"])
    link(`../${unit}.service`, `etc/systemd/system/multi-user.target.wants/${unit}.service`);
  exec("/sbin/depmod", "--basedir", root, readdirSync(join(root, "usr/lib/modules"))[0]);
}

/** Boots with a checkout at /project and with `files`, until the guest powers off. Returns the values that it has printed. */
export async function bootGuest(architecture, files, seconds) {
  const dir = useDirectory();
  const [root, disk, output] = ["root", "disk", "output"].map((name) => join(dir, name));
  exec("cp", "-a", suiteRoot(`trixie-${architecture}`), root);
  furnish(root, architecture);
  const project = await repository();
  await inDirectory(project, "npm", "ci", "--ignore-scripts", `--cpu=${ARCHITECTURES[architecture].npm}`);
  exec("cp", "-a", project, join(root, "project"));
  for (const [path, source] of Object.entries(files)) cpSync(source, join(root, path));
  exec("/sbin/mke2fs", "-q", "-t", "ext4", "-d", root, disk, "4G");

  const kernel = join(
    root,
    "boot",
    readdirSync(join(root, "boot")).find((name) => name.startsWith("vmlinuz")),
  );
  const options = "root=/dev/nvme0n1 rootwait rw console=null mitigations=off systemd.firstboot=0 systemd.getty_auto=0";
  const { stderr } = await run([
    ...["timeout", String(seconds), ...MACHINES[architecture].qemu, "-nodefaults", "-nic", "none", "-display", "none"],
    ...["-accel", "tcg", "-smp", "2", "-m", "3072", "-kernel", kernel, "-append", options],
    ...["-drive", `file=${disk},format=raw,if=none,id=disk,cache=unsafe`, "-device", "nvme,drive=disk,serial=1"],
    ...["-serial", `file:${output}`],
  ]);
  const text = readFileSync(output, "utf8") + stderr;
  const values = [...text.matchAll(/^(\w+)=(.*?)\r?$/gm)].map(([, name, value]) => [name, JSON.parse(value)]);
  return { seen: Object.fromEntries(values), text };
}
