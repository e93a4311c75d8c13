import * as z from "zod/mini";
import { addressSchema, type Family } from "../cni/address.ts";
import { type Infer, maybeFlag, maybeInt, maybeNumber, maybeText, texts } from "../host/schema.ts";

export const linkSchema = () =>
  z.object({
    name: z.string(),
    index: z.int(),
    /** `veth`, `bridge`, `macvlan` and so on. A physical device has none. */
    kind: maybeText(),
    /** It is switched on and has a carrier. */
    isUp: maybeFlag(),
    /** The index of the bridge whose port it is. */
    master: maybeInt(),
    /** For a veth or netkit whose other end is in another namespace: our number for that namespace. */
    peerNetnsId: maybeInt(),
  });
export type Link = Infer<typeof linkSchema>;

const interfaceAddressSchema = () =>
  z.object({
    address: addressSchema(),
    prefixLength: z.int().check(z.minimum(0), z.maximum(128)),
    linkIndex: z.int(),
    /** On the boot clock. */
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
    /** The kinds of its interfaces, but for those that every namespace has. Not read where a veth has shown an address. */
    kinds: texts(),
    /** The kernel never gives a cookie twice in a boot. Read only where a record needs it. */
    cookie: maybeText(),
    /** As an ADD records a birth: when it was mounted, if it is, and then when each recorded process in it started. */
    births: texts(),
    /** On the boot clock, when it was mounted or its oldest process started. It was made no later. */
    bornAt: maybeNumber(),
    /** The container that its first process's cgroup names. Read only where rules name none. */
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
    /** Those that have a process, with nothing filled in but `inode` and `pids`. */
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

export const INITIAL_PID_NAMESPACE = "initial";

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

/** Whether bridged packets meet netfilter. */
export const bridgeSysctlOf = (family: Family): string =>
  `net.bridge.bridge-nf-call-${family === "ipv4" ? "ip" : "ip6"}tables`;
