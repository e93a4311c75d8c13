// A root for the node as Talos has it: iptables, and no shell and no glibc in any place where a program would look for one.

import { copyFileSync, cpSync, mkdirSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { relink } from "../../src/install/libc.ts";
import { unpackImage } from "./image.ts";
import { LIBRARIES } from "./paths.ts";
import { run, succeed } from "./processes.ts";

const IPTABLES = "/usr/sbin/xtables-nft-multi";
const SHARED = ["/proc", "/sys", "/dev", "/run", "/var/lib/cni", "/etc/cni", "/opt/cni", "/usr/lib/cni"];

/** Debian has no iptables for musl, so its own gets private libraries. Returns the root's path. */
export async function makeBareRoot(node) {
  const root = join(node.dir, "bare");
  for (const dir of [...SHARED, "/private", "/usr/sbin"]) mkdirSync(join(root, dir), { recursive: true });
  const libraries = (await succeed(run(["ldd", IPTABLES]))).match(/\/\S+/g);
  for (const path of [...libraries, `${LIBRARIES}/libm.so.6`])
    copyFileSync(path, join(root, "private", basename(path)));
  cpSync(`${LIBRARIES}/xtables`, join(root, LIBRARIES, "xtables"), { recursive: true, verbatimSymlinks: true });
  copyFileSync(IPTABLES, join(root, IPTABLES));
  relink(join(root, IPTABLES), `/private/${basename(libraries.find((path) => /\/ld-/.test(path)))}`, "/private");
  for (const name of ["iptables", "ip6tables"].flatMap((base) => [base, `${base}-save`, `${base}-restore`]))
    symlinkSync(basename(IPTABLES), join(root, "usr/sbin", name));

  await node.must(["mkdir", "-p", "/var/lib/cni", "/run/netns"]);
  for (const dir of SHARED) await node.must(["mount", "--rbind", dir, join(root, dir)]);
  return root;
}

/** Unpacks an image, with `root` at /host as a pod has the node's. Returns the command that runs its `ledger`. */
export async function podOn(node, root, archive) {
  const image = join(node.dir, `image-${basename(archive)}`);
  await unpackImage(archive, image);
  for (const [dir, source] of Object.entries({ host: root, proc: "/proc", dev: "/dev" })) {
    mkdirSync(join(image, dir));
    await node.must(["mount", "--rbind", source, join(image, dir)]);
  }
  return ["chroot", image, "/usr/local/bin/ledger"];
}
