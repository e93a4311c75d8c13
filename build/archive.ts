// A container image of one layer for each architecture, as an OCI archive that ctr, docker, podman and skopeo load.

import { hash } from "node:crypto";
import { mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { tar } from "./exec.ts";

export interface Image {
  architecture: string;
  /** As the image specification spells it. */
  config: object;
  /** Fills the image's root directory. */
  fill(root: string): void;
}

const mediaTypeOf = (kind: string) => `application/vnd.oci.image.${kind}`;
const pathOf = ({ digest }: { digest: string }) => `blobs/${digest.replace(":", "/")}`;

export const sha256Of = (path: string): string => hash("sha256", readFileSync(path));

export async function writeArchive(name: string, images: Image[], output: string): Promise<void> {
  const work = mkdtempSync(`${output}-`);
  const layout = join(work, "layout");
  const scratch = join(work, "blob");
  const writeJson = (path: string, value: object) => writeFileSync(path, JSON.stringify(value));

  /** Moves `scratch` among the blobs, and returns its descriptor. */
  function keep(kind: string) {
    const digest = `sha256:${sha256Of(scratch)}`;
    const descriptor = { mediaType: mediaTypeOf(kind), digest, size: statSync(scratch).size };
    renameSync(scratch, join(layout, pathOf(descriptor)));
    return descriptor;
  }
  function keepJson(kind: string, value: object) {
    writeJson(scratch, value);
    return keep(`${kind}.v1+json`);
  }
  const typed = (kind: string, value: object) => ({
    schemaVersion: 2,
    mediaType: mediaTypeOf(`${kind}.v1+json`),
    ...value,
  });

  try {
    mkdirSync(join(layout, "blobs/sha256"), { recursive: true });
    const manifests = [];
    for (const { architecture, config, fill } of images) {
      const root = mkdtempSync(join(work, "root-"));
      fill(root);
      await tar(["-cf", scratch, "."], root);
      const layer = keep("layer.v1.tar");
      const platform = { architecture, os: "linux" };
      const created = new Date(0).toISOString();
      const rootfs = { type: "layers", diff_ids: [layer.digest] };
      const settings = keepJson("config", { ...platform, created, config, rootfs, history: [{ created }] });
      manifests.push({ ...keepJson("manifest", typed("manifest", { config: settings, layers: [layer] })), platform });
      // Docker before 25 reads only this file, which cannot tell architectures apart.
      const forDocker = { Config: pathOf(settings), RepoTags: [name], Layers: [pathOf(layer)] };
      if (images.length === 1) writeJson(join(layout, "manifest.json"), [forDocker]);
    }
    const annotations = { "io.containerd.image.name": name, "org.opencontainers.image.ref.name": name };
    const image = images.length === 1 ? manifests[0] : keepJson("index", typed("index", { manifests }));
    writeJson(join(layout, "index.json"), typed("index", { manifests: [{ ...image, annotations }] }));
    writeJson(join(layout, "oci-layout"), { imageLayoutVersion: "1.0.0" });
    await tar(["-cf", scratch, "--transform=s,^\\./,,", "."], layout);
    renameSync(scratch, output);
  } finally {
    rmSync(work, { recursive: true });
  }
}
