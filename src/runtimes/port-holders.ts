// Finds the process that has each listening socket of the host, and the container that it serves. Runtimes bind a
// published port with a helper process. One that outlives its container keeps every other from publishing that port.

import { join } from "node:path";
import * as z from "zod/mini";
import { addressSchema, canonicalAddress } from "../cni/address.ts";
import { podSchema } from "../cni/names.ts";
import { type HostPort, hostPortSchema } from "../cni/ports.ts";
import { sleep } from "../host/clock.ts";
import { indexBy, once } from "../host/collections.ts";
import { namesIn, readDated } from "../host/files.ts";
import { type Infer, maybeFlag, maybeNumber, maybeText } from "../host/schema.ts";
import { readListeners } from "../netns/listeners.ts";
import { argumentsOf, descriptorsOf, parentOf, processName, readPids } from "../netns/processes.ts";

const NERDCTL_DIR = "/run/nerdctl";

/** In an ordinary stop, a helper ends within this time of its container. */
const STOPPING_MS = 500;

export const portHolderSchema = () =>
  z.object({
    pid: z.int(),
    /** Snapshots of earlier releases have only nerdctl's helpers, and no name. */
    program: z._default(z.string(), "sleep"),
    ports: z.array(hostPortSchema()),
    /** The container that it serves, as far as the process shows that. */
    id: maybeText(),
    pod: z.optional(podSchema()),
    address: z.optional(addressSchema()),
    /** The process that it depends on has ended. */
    isOrphan: maybeFlag(),
    /** When nerdctl started it. */
    writtenMs: maybeNumber(),
  });
export type PortHolder = Infer<typeof portHolderSchema>;

type Served = Omit<PortHolder, "pid" | "program" | "ports">;

/** By the name of each program that binds ports for containers: what one of its processes serves. */
function helpers(): Map<string, (pid: number) => Served> {
  const children = once(() => indexBy(readPids(), (pid) => [parentOf(pid)]));
  const nerdctls = once(readNerdctlHelpers);

  function conmon(pid: number): Served {
    const name = flagOf(pid, "-n");
    return { id: flagOf(pid, "-c"), pod: name ? { name } : undefined, isOrphan: children()(pid).length === 0 };
  }

  /** rootlessport ends when the pipe on its descriptor 3 closes. podman passes the other end on to the container's conmon. */
  function rootlessport(pid: number): Served {
    const pipe = descriptorsOf(pid).get(3);
    if (!pipe?.startsWith("pipe:")) return {};
    const hasPipe = (other: number) =>
      /^(conmon|podman)/.test(processName(other)) && [...descriptorsOf(other).values()].includes(pipe);
    const keeper = readPids().find(hasPipe);
    if (keeper === undefined) return { isOrphan: true };
    return processName(keeper) === "conmon" ? conmon(keeper) : {};
  }

  function dockerProxy(pid: number): Served {
    const parent = parentOf(pid);
    // The parent is 0 if it is outside our PID namespace.
    const isOrphan = parent !== undefined && parent > 0 && !processName(parent).includes("docker");
    return { address: canonicalAddress(flagOf(pid, "-container-ip") ?? ""), isOrphan };
  }

  const unknown = () => ({});
  return new Map(
    Object.entries({
      conmon,
      rootlessport,
      "docker-proxy": dockerProxy,
      sleep: (pid: number) => nerdctls().get(pid) ?? {},
      dockerd: unknown,
      podman: unknown,
      crio: unknown,
      "cri-dockerd": unknown,
    }),
  );
}

/** Only the runtimes' helpers, unless `withServers` is set. That reads the descriptors of every process. */
export async function readPortHolders(pids: number[], withServers = false): Promise<PortHolder[]> {
  const first = holdersAmong(pids, withServers);
  if (!first.some(({ isOrphan }) => isOrphan)) return first;
  await sleep(STOPPING_MS);
  const wasOrphan = new Set(first.flatMap(({ pid, isOrphan }) => (isOrphan ? pid : [])));
  return holdersAmong(pids, withServers).map((holder) => ({
    ...holder,
    isOrphan: holder.isOrphan && wasOrphan.has(holder.pid),
  }));
}

/** The listening ports of the host that no runtime's helper has. */
export function readServers(pids: number[]): HostPort[] {
  const held = new Set(holdersAmong(pids, false).flatMap(({ ports }) => ports.map(({ inode }) => inode)));
  return readListeners().filter(({ inode }) => !held.has(inode));
}

/** A socket that several processes share is given to a helper, or else to the first of them. */
function holdersAmong(pids: number[], withServers: boolean) {
  const known = helpers();
  const unclaimed = once(() => new Map(readListeners().map((listener) => [`socket:[${listener.inode}]`, listener])));
  const { helping = [], other = [] } = Object.groupBy(
    pids.map((pid) => ({ pid, program: processName(pid) })),
    ({ program }) => (known.has(program) ? "helping" : "other"),
  );
  return [...helping, ...(withServers ? other : [])].flatMap(({ pid, program }) => {
    const ports = [...descriptorsOf(pid).values()].flatMap((target) => {
      const listener = target.startsWith("socket:") ? unclaimed().get(target) : undefined;
      return listener && unclaimed().delete(target) ? listener : [];
    });
    return ports.length > 0 ? { pid, program, ports, ...known.get(program)?.(pid) } : [];
  });
}

function flagOf(pid: number, flag: string): string | undefined {
  const args = argumentsOf(pid);
  return args.includes(flag) ? args[args.indexOf(flag) + 1] : undefined;
}

/** By PID. The ID is the one that nerdctl gives to CNI. */
function readNerdctlHelpers(): Map<number, Served> {
  const helperOf = (namespace: string, id: string): [number, Served] => {
    const { text, writtenMs } = readDated(join(NERDCTL_DIR, namespace, id, "port-reserver.pid")) ?? {};
    return [Number(text), { id: `${namespace}-${id}`, writtenMs }];
  };
  return new Map(
    namesIn(NERDCTL_DIR).flatMap((namespace) =>
      namesIn(join(NERDCTL_DIR, namespace)).map((id) => helperOf(namespace, id)),
    ),
  );
}
