// The container image: a binary with its C library, the script that runs it in the node's root, and BusyBox for that script.

import { chmodSync, cpSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import manifest from "../package.json" with { type: "json" };
import { STANDARD_PATH } from "../src/host/programs.ts";
import type { Architecture } from "./architectures.ts";
import { writeArchive } from "./archive.ts";
import type { Binary } from "./compile.ts";
import { debianFiles, writeLibc } from "./libc.ts";
import { noticesFor } from "./notices.ts";
import { ROOT } from "./paths.ts";

/** All that launcher.sh runs. */
const APPLETS = ["sh", "chroot"];

export interface Built {
  binary: Binary;
  architecture: Architecture;
  path: string;
}

export const tagOf = (binary: Binary): string => binary.replace("ledger", manifest.version);

/** One image of these, which are one binary's builds for one or more architectures. */
export async function writeImage(builds: Built[], tag: string, output: string): Promise<void> {
  const Labels = {
    "org.opencontainers.image.title": "ledger",
    "org.opencontainers.image.description": manifest.description,
    "org.opencontainers.image.version": manifest.version,
  };
  const config = { Env: [`PATH=${STANDARD_PATH.join(":")}`], Cmd: ["ledger", "--help"], Labels };
  const images = builds.map(async (built) => {
    const notices = await noticesFor(built.binary);
    return { architecture: built.architecture, config, fill: (root: string) => fillRoot(root, built, notices) };
  });
  await writeArchive(`localhost/ledger:${tag}`, await Promise.all(images), output);
}

function fillRoot(root: string, { binary, architecture, path }: Built, notices: string): void {
  const debian = debianFiles(architecture);
  const files = {
    ledger: path,
    "usr/local/bin/ledger": join(ROOT, "build/launcher.sh"),
    "bin/busybox": join(debian.root, "usr/bin/busybox"),
    "licenses/LICENSE": join(ROOT, "LICENSE"),
  };
  for (const [inImage, source] of Object.entries(files)) cpSync(source, join(root, inImage));
  chmodSync(join(root, "usr/local/bin/ledger"), 0o755);
  for (const applet of APPLETS) symlinkSync("busybox", join(root, "bin", applet));
  writeLibc(binary, architecture, root, join(root, "licenses"));
  writeFileSync(join(root, "licenses/THIRD-PARTY-NOTICES"), notices);
  writeFileSync(join(root, "licenses/BUSYBOX"), debian.noticeOf("busybox-static"));
}
