// The container image: the binary, the script that runs it in the node's root, and Debian's static BusyBox for that script.

import { chmodSync, cpSync, existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import manifest from "../package.json" with { type: "json" };
import { STANDARD_PATH } from "../src/host/programs.ts";
import { writeArchive } from "./archive.ts";
import { ROOT } from "./compile.ts";
import { unpackDebian } from "./debian.ts";
import { thirdPartyNotices } from "./notices.ts";
import type { Architecture } from "./packages.ts";

/** All that launcher.sh runs. */
const APPLETS = ["sh", "chroot"];

function fetchBusybox(architecture: Architecture): { root: string; notice: string } {
  const root = join(ROOT, `build/tools/busybox-${architecture}`);
  const receipt = join(root, "version");
  if (!existsSync(receipt)) {
    console.error(`==> unpacking Debian's busybox-static for ${architecture} into build/tools`);
    rmSync(root, { recursive: true, force: true });
    mkdirSync(root, { recursive: true });
    writeFileSync(receipt, unpackDebian({ suite: "trixie", architecture, packages: ["busybox-static"] }, root).join());
  }
  const origin = `/bin/busybox is Debian's ${readFileSync(receipt, "utf8")}, unchanged. Its source is at https://snapshot.debian.org/package/busybox/`;
  return { root, notice: `${origin}\n\n${readFileSync(join(root, "usr/share/doc/busybox-static/copyright"), "utf8")}` };
}

export function writeImage(binary: string, architecture: Architecture, output: string, tag = manifest.version): void {
  const busybox = fetchBusybox(architecture);
  function fill(root: string): void {
    const files = {
      ledger: binary,
      "usr/local/bin/ledger": join(ROOT, "build/launcher.sh"),
      "bin/busybox": join(busybox.root, "usr/bin/busybox"),
      "licenses/LICENSE": join(ROOT, "LICENSE"),
    };
    for (const [path, source] of Object.entries(files)) cpSync(source, join(root, path));
    chmodSync(join(root, "usr/local/bin/ledger"), 0o755);
    for (const applet of APPLETS) symlinkSync("busybox", join(root, "bin", applet));
    writeFileSync(join(root, "licenses/THIRD-PARTY-NOTICES"), thirdPartyNotices());
    writeFileSync(join(root, "licenses/BUSYBOX"), busybox.notice);
  }
  const Labels = {
    "org.opencontainers.image.title": "ledger",
    "org.opencontainers.image.description": manifest.description,
    "org.opencontainers.image.version": manifest.version,
  };
  const config = { Env: [`PATH=${STANDARD_PATH.join(":")}`], Cmd: ["ledger", "--help"], Labels };
  writeArchive({ name: `localhost/ledger:${tag}`, architecture, config, fill }, output);
}
