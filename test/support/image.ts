// Container images in Docker's archive format, built from what is on this machine.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";

export const BUSYBOX = "localhost/test/busybox:1";

/** Serves as pause image and as workload. Returns the archive's path. */
export function busyboxImage(node) {
  const dir = mkdtempSync(join(node.dir, "image-"));
  for (const path of ["bin", "tmp", "etc", "www"]) mkdirSync(join(dir, "root", path), { recursive: true });
  copyFileSync("/bin/busybox", join(dir, "root/bin/busybox"));
  for (const applet of ["sh", "sleep", "httpd", "cp", "chroot"]) symlinkSync("busybox", join(dir, "root/bin", applet));
  execFileSync("tar", ["-C", "root", "-cf", "layer.tar", "."], { cwd: dir });

  const digest = createHash("sha256")
    .update(readFileSync(join(dir, "layer.tar")))
    .digest("hex");
  const created = "2020-01-01T00:00:00Z";
  const config = { Env: ["PATH=/bin"], Cmd: ["/bin/sleep", "86400"] };
  const rootfs = { type: "layers", diff_ids: [`sha256:${digest}`] };
  writeFileSync(
    join(dir, "config.json"),
    JSON.stringify({ architecture: "amd64", os: "linux", created, config, rootfs, history: [{ created }] }),
  );
  writeFileSync(
    join(dir, "manifest.json"),
    JSON.stringify([{ Config: "config.json", RepoTags: [BUSYBOX], Layers: ["layer.tar"] }]),
  );
  execFileSync("tar", ["-cf", "image.tar", "manifest.json", "config.json", "layer.tar"], { cwd: dir });
  return join(dir, "image.tar");
}

/** A web server on port 80 that answers with `name`. */
export const webServer = (name) => ["sh", "-c", 'echo "$0" >/www/index.html; exec httpd -f -h /www', name];
