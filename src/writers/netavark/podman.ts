// The file that netavark keeps for each container on each network, from 1.9. It is written after the container has its
// address and before its rules, and it outlives a leak. `netavark firewall-reload` writes the rules again from it.

import { existsSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod/mini";
import { canonicalAddress } from "../../cni/address.ts";
import { nameSchema } from "../../cni/names.ts";
import { attempt, tolerate } from "../../host/failure.ts";
import { namesIn, readDated, readIfPresent, readText } from "../../host/files.ts";
import { decode } from "../../host/schema.ts";
import { ENDED } from "../../netns/processes.ts";
import type { SavedPorts } from "../rules.ts";
import { RUN_DIR } from "./names.ts";

const STATE_DIR = `${RUN_DIR}/firewall`;

const port = z.int().check(z.minimum(0), z.maximum(65535));
const state = z.object({
  container_id: nameSchema(),
  network_name: nameSchema(),
  /** After 2.1.0. A container on an internal network has its ports in the file, and gets no rule for them. */
  internal: z.optional(z.boolean()),
  container_ip_v4: z.nullish(z.string()),
  container_ip_v6: z.nullish(z.string()),
  port_mappings: z.nullish(
    z.array(
      z.object({ host_ip: z.string(), host_port: port, container_port: port, protocol: z.string(), range: port }),
    ),
  ),
});

/** A file that is half written says nothing. */
export function readSavedPorts(): SavedPorts[] {
  // With another driver, such as firewalld, its rules are not where we look.
  if (/^(firewalld|none)$/.test(readIfPresent(`${STATE_DIR}/firewall-driver`) ?? "")) return [];
  return namesIn(`${STATE_DIR}/ports`).flatMap((entry): SavedPorts[] => {
    const path = join(STATE_DIR, "ports", entry);
    const { text = "", writtenMs = 0 } = readDated(path) ?? {};
    const parsed = attempt(() => decode(state, text));
    if (!parsed.ok) return [];
    const { container_id: id, network_name: network, container_ip_v4, container_ip_v6, port_mappings } = parsed.value;
    const addresses = [container_ip_v4, container_ip_v6].flatMap((address) => canonicalAddress(address ?? "") ?? []);
    const mappings = ((!parsed.value.internal && port_mappings) || []).flatMap(
      ({ host_ip, host_port, container_port, protocol, range }) =>
        Array.from({ length: Math.max(range, 1) }, (_, offset) => ({
          protocol,
          hostPort: host_port + offset,
          containerPort: container_port + offset,
          hostIP: canonicalAddress(host_ip),
        })),
    );
    const file = { path, text, lock: `${STATE_DIR}/firewall-reload.lock` };
    return [{ writer: "netavark", id, network, addresses, mappings, writtenMs, file }];
  });
}

// podman has no daemon, and a call of it can wait for ever on a container's lock. So only its files are read.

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
