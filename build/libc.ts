// Debian's C library and BusyBox, which let a binary run on a node that has neither.

import { cpSync, existsSync, mkdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { LOADER } from "../src/host/own-binary.ts";
import { ARCHITECTURES, type Architecture } from "./architectures.ts";
import type { Binary } from "./compile.ts";
import { unpackDebian } from "./debian.ts";
import { TOOLS } from "./paths.ts";

const PACKAGES = ["busybox-static", "libc6", "libgcc-s1", "libstdc++6", "libatomic1"];

/** What each binary links, and what it or glibc loads later. */
const GLIBC = ["libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libgcc_s.so.1"];
const LIBRARIES: Record<Binary, string[]> = {
  ledger: GLIBC,
  "ledger-pkg": [...GLIBC, "libstdc++.so.6", "libatomic.so.1"],
};

/** Each must come with a copy of its text: for BusyBox, for glibc and Bun's JavaScriptCore, and for GCC's libraries. */
const GNU_LICENCES = ["GPL-2", "LGPL-2.1", "GPL-3"];

export function debianFiles(architecture: Architecture) {
  const root = join(TOOLS, `shipped-${architecture}`);
  const receipt = join(root, "packages");
  if (!existsSync(receipt)) {
    console.error(`==> unpacking from Debian for ${architecture} into build/tools: ${PACKAGES.join(" ")}`);
    rmSync(root, { recursive: true, force: true });
    mkdirSync(root, { recursive: true });
    writeFileSync(receipt, unpackDebian({ suite: "trixie", architecture, packages: PACKAGES }, root).join("\n"));
  }
  const packages = readFileSync(receipt, "utf8")
    .split("\n")
    .map((line) => line.split(" "))
    .flatMap(([name = "", version = ""]) => (PACKAGES.includes(name) ? { name, version } : []))
    .sort((a, b) => PACKAGES.indexOf(a.name) - PACKAGES.indexOf(b.name));

  function noticeOf(wanted: string): string {
    const { version } = packages.find(({ name }) => name === wanted) ?? {};
    const origin = [
      `From Debian's ${wanted} ${version}, unchanged. The licences that it names are in common-licenses/ beside this file.`,
      `To get its source, open https://snapshot.debian.org/binary/${wanted}/ and follow the link of that version.`,
    ].join("\n");
    return `${origin}\n\n${readFileSync(join(root, "usr/share/doc", wanted, "copyright"), "utf8")}`;
  }
  return { root, packages, noticeOf };
}

/** Puts `libc/` into `dir`, and its notices and the GNU licences into `noticesDir`. */
export function writeLibc(binary: Binary, architecture: Architecture, dir: string, noticesDir = dir): void {
  const { gnu, loader } = ARCHITECTURES[architecture];
  const { root, noticeOf } = debianFiles(architecture);
  const copy = (name: string, as = name) =>
    cpSync(realpathSync(join(root, `usr/lib/${gnu}-linux-gnu`, name)), join(dir, "libc", as));
  copy(loader, LOADER);
  for (const library of LIBRARIES[binary]) copy(library);
  writeFileSync(join(noticesDir, "LIBC-NOTICES"), ["libc6", "libgcc-s1"].map(noticeOf).join("\n"));
  for (const name of GNU_LICENCES)
    cpSync(join("/usr/share/common-licenses", name), join(noticesDir, "common-licenses", name));
}
