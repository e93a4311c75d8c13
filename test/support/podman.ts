import { busyboxImage } from "./image.ts";

/** podman with its CNI backend, on the node's conflist. Returns the command. */
export async function startPodman(node) {
  node.write(
    "/run/containers.conf",
    `[containers]
    default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
    [network]
    network_backend = "cni"
    cni_plugin_dirs = ["/opt/cni/bin"]
    [engine]
    cgroup_manager = "cgroupfs"
    events_logger = "file"
    runtime = "runc"`,
  );
  await node.must(["install", "-D", "/run/containers.conf", "/etc/containers/containers.conf"]);
  const podman = async (...args) => (await node.must(["podman", ...args])).trim();
  await podman("load", "--quiet", "--input", busyboxImage(node));
  return podman;
}
