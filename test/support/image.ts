// A container image, built from what is on this machine.
import { copyFileSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { HOST } from "../../build/architectures.ts";
import { writeArchive } from "../../build/archive.ts";
import { run, succeed } from "./processes.ts";

export const BUSYBOX = "localhost/test/busybox:1";

/** Serves as pause image and as workload. Returns the archive's path. */
export async function busyboxImage(node) {
  function fill(root) {
    for (const path of ["bin", "tmp", "etc", "www"]) mkdirSync(join(root, path));
    copyFileSync("/bin/busybox", join(root, "bin/busybox"));
    for (const applet of ["sh", "sleep", "httpd", "cp", "chroot"]) symlinkSync("busybox", join(root, "bin", applet));
  }
  const path = join(node.dir, "busybox.tar");
  const config = { Env: ["PATH=/bin"], Cmd: ["/bin/sleep", "86400"] };
  await writeArchive(BUSYBOX, [{ architecture: HOST, config, fill }], path);
  return path;
}

/** Follows an OCI archive's indexes to one architecture's layer. */
export async function unpackImage(archive, root, architecture = HOST) {
  const pathOf = ({ digest }) => `blobs/${digest.replace(":", "/")}`;
  let document = JSON.parse(await succeed(run(["tar", "-xOf", archive, "index.json"])));
  while (document.manifests) {
    const next = document.manifests.find(({ platform }) => !platform || platform.architecture === architecture);
    document = JSON.parse(await succeed(run(["tar", "-xOf", archive, pathOf(next)])));
  }
  mkdirSync(root, { recursive: true });
  await succeed(run(["tar", "-xf", archive, "--to-command=tar -x", pathOf(document.layers[0])], { cwd: root }));
}

/** A web server on port 80 that answers with `name`. */
export const webServer = (name) => ["sh", "-c", 'echo "$0" >/www/index.html; exec httpd -f -h /www', name];
