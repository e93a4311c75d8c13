// Programs that no registry has, as far as `install` meets them.

import { join } from "node:path";
import { CONFLIST } from "./node.ts";
import { SUPPORT } from "./paths.ts";

function startStandIn(node, args, wrapper = []) {
  const command = [...wrapper, process.execPath, join(SUPPORT, "cri-stand-in.mjs"), ...args];
  return node.start(command, { readsLines: true }).line();
}

export const CRIO_SOCKET = "/run/crio/crio.sock";

/** Without `binDirs` it serves no configuration. */
export async function startCrio(node, { confDir = "/etc/cni/net.d/", binDirs, network = "" } = {}) {
  const config = `[crio]
  root = "/var/lib/containers/storage"
  [crio.runtime]
    log_size_max = 9223372036854775807
  [crio.network]
    cni_default_network = "${network}"
    network_dir = "${confDir}"
    plugin_dirs = ${JSON.stringify(binDirs)}
`;
  node.write(`${CRIO_SOCKET}.config`, binDirs ? config : "");
  await startStandIn(node, [CRIO_SOCKET, "cri-o", "1.35.6"]);
}

/** With `isActivated`, another process makes the socket, as systemd does for the packaged cri-dockerd. */
export async function startCriDockerd(node, flags, { isActivated } = {}) {
  const socket = "/run/cri-dockerd.sock";
  const activator = `const server = require("node:net").createServer().listen(${JSON.stringify(socket)}, () => {
    const [program, ...args] = process.argv.slice(1);
    require("node:child_process").spawnSync(program, args, { stdio: [0, 1, 2, server._handle.fd], env: { LISTEN_FDS: "1" } });
  })`;
  const wrapper = isActivated ? [process.execPath, "-e", activator] : [];
  await startStandIn(node, [socket, "docker", "20.10.24", ...flags], wrapper);
}

/** An agent that rewrites the conflist as soon as it changes. `rewrite` runs there, on its text and the first text. */
export async function startConflistOwner(node, rewrite) {
  const script = `const fs = require("node:fs"), path = ${JSON.stringify(CONFLIST)}, own = fs.readFileSync(path, "utf8");
    fs.watch("/etc/cni/net.d", () => {
      const text = fs.readFileSync(path, "utf8"), next = (${rewrite})(text, own);
      if (next === text) return;
      fs.writeFileSync("/etc/cni/net.d/.new", next);
      fs.renameSync("/etc/cni/net.d/.new", path);
      console.log("rewrote");
    });
    console.log("watching");`;
  const owner = node.start([process.execPath, "-e", script], { readsLines: true });
  await owner.line();
  return {
    rewrites: () => owner.output.stdout.match(/rewrote/g)?.length ?? 0,
    async stop() {
      node.signal(owner, "SIGTERM");
      await owner.exited;
    },
  };
}

export const asCilium = (_, own) => own;
export const asLinkerd = (text) => JSON.stringify(JSON.parse(text), undefined, 4);
