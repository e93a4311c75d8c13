// The types that describe links, network namespaces and their processes. Nothing here reads the host.

import * as z from "zod/mini";
import { addressSchema, type Family } from "../cni/address.ts";
import { type Infer, maybeFlag, maybeInt, maybeNumber, maybeText, texts } from "../host/schema.ts";

export const INITIAL_PID_NAMESPACE = "initial";

export const linkSchema = () =>
  z.object({
    name: z.string(),
    index: z.int(),
    /** `veth`, `bridge`, `macvlan` and so on. A physical device has none. */
    kind: maybeText(),
    mac: maybeText(),
    /** The link is up and has a carrier. */
    isUp: maybeFlag(),
    /** The index of the bridge that the link is a port of. */
    master: maybeInt(),
    /** For a veth or netkit whose other end is in another namespace: the netns ID of that namespace. */
    peerNetnsId: maybeInt(),
  });
export type Link = Infer<typeof linkSchema>;

const interfaceAddressSchema = () =>
  z.object({
    address: addressSchema(),
    prefixLength: z.int().check(z.minimum(0), z.maximum(128)),
    linkIndex: z.int(),
    /** In seconds on the boot clock. */
    assignedAt: z.number(),
  });
export type InterfaceAddress = Infer<typeof interfaceAddressSchema>;

/** A network namespace other than our own. */
const netnsSchema = () =>
  z.object({
    /** Undefined if only a veth leads to it: we see no process in it and no mount of it. */
    inode: maybeInt(),
    pids: z.array(z.int()),
    /** Where it is mounted, as the mounting process sees it. */
    mounts: texts(),
    /** Our ends of its veths. */
    hostLinks: z.array(linkSchema()),
    addresses: z.array(interfaceAddressSchema()),
    /** The kinds of its interfaces, without the built-in ones. Read only if the namespace was entered. */
    kinds: texts(),
    /** Unique within a boot, unlike the inode. Read only if the namespace was entered. */
    cookie: maybeText(),
    /**
     * Values to compare with a record's `birth`: the time of the mount, if there is one, and then the start time of
     * each recorded process in the namespace.
     */
    births: texts(),
    /** When it was mounted or its oldest process started, on the boot clock. It was created no later than that. */
    bornAt: maybeNumber(),
    /** The container named in the cgroup of its first process. Read only where the rules name no container. */
    containerId: maybeText(),
    /** Why its addresses are not known. */
    unreadable: maybeText(),
  });
export type Netns = Infer<typeof netnsSchema>;

export const emptyNetns = (inode?: number): Netns => ({
  inode,
  pids: [],
  mounts: [],
  hostLinks: [],
  addresses: [],
  kinds: [],
  births: [],
});

export const processScanSchema = () =>
  z.object({
    /** The namespaces that have a process. Only `inode` and `pids` are filled in. */
    namespaces: z.array(netnsSchema()),
    /** The processes in our own network namespace. */
    hostPids: z.array(z.int()),
    /** Why a process of our PID namespace may have been missed. */
    blindSpot: maybeText(),
  });
export type ProcessScan = Infer<typeof processScanSchema>;

/** An ADD that another plugin is running right now. */
const runningAddSchema = () => z.object({ id: z.string(), inode: maybeInt() });
export type RunningAdd = Infer<typeof runningAddSchema>;

/** Every namespace that has a process, a mount, or a veth of ours. */
export const netnsViewSchema = () =>
  z.object({
    namespaces: z.array(netnsSchema()),
    hostAddresses: z.array(interfaceAddressSchema()),
    runningAdds: z.array(runningAddSchema()),
    pidNamespace: z.string(),
    /** Our PID and network namespaces are those of one container, in which a runtime's daemon runs, as under kind. */
    isNodeContainer: z.boolean(),
    /** Why a process or a mount may have been missed. */
    blindSpot: maybeText(),
  });
export type NetnsView = Infer<typeof netnsViewSchema>;

/** The PID in a namespace's path, as Docker and nerdctl give it. */
export function pidInPath(path: string): number | undefined {
  const [, pid] = /^\/proc\/(\d+)\/ns\/net$/.exec(path) ?? [];
  return pid ? Number(pid) : undefined;
}

/** The sysctl that decides whether bridged packets pass through netfilter. */
export const bridgeSysctlOf = (family: Family): string =>
  `net.bridge.bridge-nf-call-${family === "ipv4" ? "ip" : "ip6"}tables`;

/** The host's end of a veth that joins the namespace to this bridge. */
export const portOn = (bridge: { index: number } | undefined, { hostLinks }: Netns): Link | undefined =>
  bridge && hostLinks.find(({ master }) => master === bridge.index);

/**
 * Whether this is the namespace of a nested cluster's pod: it has only veths and bridges, and no veth ends in our
 * namespace. Such pods may have the same addresses as ours.
 */
export const isNested = ({ hostLinks, kinds }: Netns): boolean =>
  hostLinks.length === 0 && kinds.includes("veth") && kinds.every((kind) => kind === "veth" || kind === "bridge");

export function describeNetns({ pids: [pid], mounts: [mount], hostLinks: [link] }: Netns): string {
  if (pid) return `the namespace of process ${pid}`;
  return mount ?? (link ? `the namespace behind ${link.name}` : "a namespace");
}
