// Reads the files of podman and netavark. podman itself is never run: it has no daemon to ask, and a podman command can
// wait for ever on a container's lock.

import { existsSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod/mini";
import { canonicalAddress } from "../../cni/address.ts";
import type { ContainerName } from "../../cni/names.ts";
import { nameSchema } from "../../cni/names.ts";
import { attempt, okValue, tolerate } from "../../host/failure.ts";
import { namesIn, readDated, readIfPresent, readText } from "../../host/files.ts";
import { decode, nullableList, nullableText } from "../../host/schema.ts";
import { PROCESS_ENDED } from "../../netns/processes.ts";
import type { SavedPorts } from "../rules.ts";
import { RUN_DIR } from "./names.ts";

const STATE_DIR = `${RUN_DIR}/firewall`;

const STORAGE_CONF = "/etc/containers/storage.conf";
const DEFAULT_STORAGE = "/var/lib/containers/storage";

const NETAVARK_PATHS = [RUN_DIR, "/usr/lib/podman/netavark", "/usr/libexec/podman/netavark"];

const port = z.int().check(z.minimum(0), z.maximum(65535));
const state = z.object({
  container_id: nameSchema(),
  network_name: nameSchema(),
  /** Written after netavark 2.1.0. A container on an internal network has ports in the file, but gets no rules. */
  internal: z.optional(z.boolean()),
  container_ip_v4: nullableText(),
  container_ip_v6: nullableText(),
  port_mappings: nullableList(
    z.object({ host_ip: z.string(), host_port: port, container_port: port, protocol: z.string(), range: port }),
  ),
});

/**
 * Reads the file that netavark, from 1.9, keeps for each container on each network. netavark writes it after the
 * container has its address and before its rules, and it remains when the rules leak. `netavark firewall-reload`
 * restores the rules from it. A half-written file is skipped.
 */
export function readSavedPorts(): SavedPorts[] {
  // With another firewall driver, such as firewalld, netavark's rules are not in the tables that we read.
  if (/^(firewalld|none)$/.test(readIfPresent(`${STATE_DIR}/firewall-driver`) ?? "")) return [];
  return namesIn(`${STATE_DIR}/ports`).flatMap((entry): SavedPorts[] => {
    const path = join(STATE_DIR, "ports", entry);
    const { text = "", writtenMs = 0 } = readDated(path) ?? {};
    const parsed = attempt(() => decode(state, text));
    if (!parsed.ok) return [];
    const { container_id: id, network_name: network, container_ip_v4, container_ip_v6, port_mappings } = parsed.value;
    const addresses = [container_ip_v4, container_ip_v6].flatMap((address) => canonicalAddress(address ?? "") ?? []);
    const published = parsed.value.internal ? [] : (port_mappings ?? []);
    const mappings = published.flatMap(({ host_ip, host_port, container_port, protocol, range }) =>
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

const storedContainers = z.array(z.object({ id: z.string(), names: nullableList(z.string()) }));

/** The names in podman's storage. It has a second file for containers that run with `--rm`. A name is only a label, so a file that cannot be read gives none. */
export function readNames(): ContainerName[] {
  if (!existsSync(RUN_DIR)) return [];
  const [, root = DEFAULT_STORAGE] = /^\s*graphroot\s*=\s*["'](.+?)["']/m.exec(readIfPresent(STORAGE_CONF) ?? "") ?? [];
  return namesIn(root)
    .filter((dir) => dir.endsWith("-containers"))
    .flatMap((dir) => ["containers.json", "volatile-containers.json"].map((file) => join(root, dir, file)))
    .flatMap((path) => okValue(attempt(() => decode(storedContainers, readText(path)))) ?? [])
    .flatMap(({ id, names }) => (names?.[0] ? { id, pod: { name: names[0] } } : []));
}

/** Whether podman is installed and sets up its networks with netavark instead of CNI. */
export function usesNetavark(): boolean {
  const [, configured] =
    /^\s*network_backend\s*=\s*"(\w+)"/m.exec(readIfPresent("/etc/containers/containers.conf") ?? "") ?? [];
  const backend = configured ?? readIfPresent(`${DEFAULT_STORAGE}/defaultNetworkBackend`)?.trim();
  return backend ? backend === "netavark" : NETAVARK_PATHS.some((path) => existsSync(path));
}

/** The ID of the podman container that a process is in, from a cgroup such as `/machine.slice/libpod-ID.scope`. */
export function containerOf(pid?: number): string | undefined {
  const cgroups = pid ? tolerate(PROCESS_ENDED, () => readText(`/proc/${pid}/cgroup`)) : undefined;
  return /\/libpod-([0-9a-f]{64})/.exec(cgroups ?? "")?.[1];
}
