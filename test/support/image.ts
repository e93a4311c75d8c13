// A container image, built from what is on this machine.
import { copyFileSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { writeArchive } from "../../build/archive.ts";

export const BUSYBOX = "localhost/test/busybox:1";

/** Serves as pause image and as workload. Returns the archive's path. */
export function busyboxImage(node) {
  function fill(root) {
    for (const path of ["bin", "tmp", "etc", "www"]) mkdirSync(join(root, path));
    copyFileSync("/bin/busybox", join(root, "bin/busybox"));
    for (const applet of ["sh", "sleep", "httpd", "cp", "chroot"]) symlinkSync("busybox", join(root, "bin", applet));
  }
  const path = join(node.dir, "busybox.tar");
  const config = { Env: ["PATH=/bin"], Cmd: ["/bin/sleep", "86400"] };
  writeArchive({ name: BUSYBOX, architecture: "amd64", config, fill }, path);
  return path;
}

/** A web server on port 80 that answers with `name`. */
export const webServer = (name) => ["sh", "-c", 'echo "$0" >/www/index.html; exec httpd -f -h /www', name];
