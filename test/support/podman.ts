import { join } from "node:path";
import { busyboxImage } from "./image.ts";
import { TOOLS } from "./paths.ts";

/** Debian's is podman 4.3 with netavark 1.4, which has only iptables and keeps no files. conda-forge's is 5.8 with 1.17. */
const BUILDS = {
  debian: { program: "podman", conmon: "/usr/bin/conmon", helpers: join(TOOLS, "debian/usr/lib/podman") },
  "conda-forge": {
    program: join(TOOLS, "podman/bin/podman"),
    conmon: join(TOOLS, "podman/bin/conmon"),
    helpers: join(TOOLS, "podman/lib/podman"),
  },
};

/** With its CNI backend on the node's conflist, or with netavark and that `driver`. Returns the command. */
export async function startPodman(node, { build = "debian", driver } = {}) {
  const { program, conmon, helpers } = BUILDS[build];
  node.write(
    "/run/containers.conf",
    `[containers]
    default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
    [network]
    network_backend = "${driver ? "netavark" : "cni"}"
    ${driver ? `network_config_dir = "/etc/containers/networks"\nfirewall_driver = "${driver}"` : 'cni_plugin_dirs = ["/opt/cni/bin"]'}
    [engine]
    cgroup_manager = "cgroupfs"
    events_logger = "file"
    runtime = "runc"
    hooks_dir = []
    conmon_path = ["${conmon}"]
    helper_binaries_dir = ["${helpers}"]`,
  );
  await node.must(["install", "-D", "/run/containers.conf", "/etc/containers/containers.conf"]);
  // A finding's fix says `podman`, and conda-forge's reads its own prefix's configuration unless it is told.
  const settings = "PODMAN_IGNORE_CGROUPSV1_WARNING=1 CONTAINERS_CONF=/run/containers.conf";
  node.shim("podman", `${settings} exec ${program === "podman" ? "$real" : program} "$@"`);
  node.shim("netavark", `exec ${helpers}/netavark "$@"`);
  const podman = async (...args) => (await node.must(["podman", ...args])).trim();
  await podman("load", "--quiet", "--input", await busyboxImage(node));
  return podman;
}
