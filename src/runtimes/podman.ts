// podman has no daemon, and a call of it can wait for ever on a container's lock. So only its files are read.

import { existsSync } from "node:fs";
import { tolerate } from "../host/failure.ts";
import { readIfPresent, readText } from "../host/files.ts";
import { ENDED } from "../netns/processes.ts";

const SIGNS_OF_NETAVARK = ["/run/containers/networks", "/usr/lib/podman/netavark", "/usr/libexec/podman/netavark"];

/** Whether podman is here, and sets up its networks with netavark in place of CNI. */
export function usesNetavark(): boolean {
  const [, configured] =
    /^\s*network_backend\s*=\s*"(\w+)"/m.exec(readIfPresent("/etc/containers/containers.conf") ?? "") ?? [];
  const backend = configured ?? readIfPresent("/var/lib/containers/storage/defaultNetworkBackend")?.trim();
  return backend ? backend === "netavark" : SIGNS_OF_NETAVARK.some((path) => existsSync(path));
}

/** The ID of the podman container that a process is in, from a cgroup such as `/machine.slice/libpod-ID.scope`. */
export const containerOf = (pid?: number): string | undefined =>
  /\/libpod-([0-9a-f]{64})/.exec((pid && tolerate(ENDED, () => readText(`/proc/${pid}/cgroup`))) || "")?.[1];
