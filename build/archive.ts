// A container image of one layer, in the archive format that ctr, docker, podman and skopeo all load.

import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

interface Image {
  name: string;
  architecture: string;
  /** As the image specification spells it. */
  config: object;
  /** Fills the image's root directory. */
  fill(root: string): void;
}

/** So that the same files give the same image. */
const REPRODUCIBLE = ["--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "--mode=u+w,go=u-w"];

export const sha256Of = (path: string): string => createHash("sha256").update(readFileSync(path)).digest("hex");

export function writeArchive({ name, architecture, config, fill }: Image, output: string): void {
  const work = mkdtempSync(`${output}-`);
  const tar = (...args: string[]) => execFileSync("tar", [...REPRODUCIBLE, ...args], { cwd: work });
  const json = (file: string, value: object) => writeFileSync(join(work, file), JSON.stringify(value));
  try {
    const root = mkdtempSync(join(work, "root-"));
    fill(root);
    tar("-C", root, "-cf", "layer.tar", ".");
    const rootfs = { type: "layers", diff_ids: [`sha256:${sha256Of(join(work, "layer.tar"))}`] };
    const created = new Date(0).toISOString();
    json("config.json", { architecture, os: "linux", created, config, rootfs, history: [{ created }] });
    json("manifest.json", [{ Config: "config.json", RepoTags: [name], Layers: ["layer.tar"] }]);
    tar("-cf", "image.tar", "manifest.json", "config.json", "layer.tar");
    renameSync(join(work, "image.tar"), output);
  } finally {
    rmSync(work, { recursive: true });
  }
}
