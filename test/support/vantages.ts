// Prefixes that run a command somewhere from which the node looks different.

/** A PID namespace of its own, without the mounts of the pods' namespaces. */
export const BLIND = [
  "unshare",
  "--pid",
  "--fork",
  "--mount",
  "--mount-proc",
  "bash",
  "-c",
  'umount -l /run/netns; exec "$@"',
  "-",
];

/** The same, with a first process that is named like a runtime, as under k3d with host networking. */
export const BESIDE_ANOTHER_RUNTIME = [...BLIND, "bash", "-c", 'printf containerd >/proc/self/comm; "$@"; exit', "-"];

/** A time namespace, in which the boot clock is that many seconds on. */
export const later = (seconds) => ["unshare", "--time", `--boottime=${seconds}`, "--fork"];
