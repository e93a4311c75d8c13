import type { Family } from "../cni/address.ts";

export interface Link {
  name: string;
  index: number;
  /** `veth`, `bridge`, `macvlan` and so on. A physical device has none. */
  kind?: string;
  /** It is switched on and has a carrier. */
  isUp?: boolean;
  /** The index of the bridge whose port it is. */
  master?: number;
  /** For a veth or netkit whose other end is in another namespace: our number for that namespace. */
  peerNetnsId?: number;
}

export interface InterfaceAddress {
  address: string;
  prefixLength: number;
  linkIndex: number;
  /** On the boot clock. */
  assignedAt: number;
}

/** A network namespace other than our own. */
export interface Netns {
  /** Undefined if only a veth leads to it: we see no process in it and no mount of it. */
  inode?: number;
  pids: number[];
  /** Where it is mounted, as the mounting process sees it. */
  mounts: string[];
  /** Our ends of its veths. */
  hostLinks: Link[];
  addresses: InterfaceAddress[];
  /** The kinds of its interfaces, but for those that every namespace has. Not read where a veth has shown an address. */
  kinds: string[];
  /** The kernel never gives a cookie twice in a boot. Read only where a record needs it. */
  cookie?: string;
  /** As an ADD records a birth: when it was mounted, if it is, and then when each recorded process in it started. */
  births: string[];
  /** On the boot clock, when it was mounted or its oldest process started. It was made no later. */
  bornAt?: number;
  /** The container that its first process's cgroup names. Read only where rules name none. */
  containerId?: string;
  /** Why its addresses are not known. */
  unreadable?: string;
}

export const emptyNetns = (inode?: number): Netns => ({
  inode,
  pids: [],
  mounts: [],
  hostLinks: [],
  addresses: [],
  kinds: [],
  births: [],
});

export interface ProcessScan {
  /** Those that have a process, with nothing filled in but `inode` and `pids`. */
  namespaces: Netns[];
  /** The processes in our own network namespace. */
  hostPids: number[];
  /** Why a process of our PID namespace may have been missed. */
  blindSpot?: string;
}

/** An ADD that another plugin is running right now. */
export interface RunningAdd {
  id: string;
  inode?: number;
}

export const INITIAL_PID_NAMESPACE = "initial";

/** Every namespace that has a process, a mount, or a veth of ours. */
export interface NetnsView {
  namespaces: Netns[];
  hostAddresses: InterfaceAddress[];
  runningAdds: RunningAdd[];
  pidNamespace: string;
  /** Our PID and network namespaces are those of one container, in which a runtime's daemon runs, as under kind. */
  isNodeContainer: boolean;
  /** Why a process or a mount may have been missed. */
  blindSpot?: string;
}

/** The PID in a namespace's path, as Docker and nerdctl give it. */
export function pidInPath(path: string): number | undefined {
  const [, pid] = /^\/proc\/(\d+)\/ns\/net$/.exec(path) ?? [];
  return pid ? Number(pid) : undefined;
}

/** Whether bridged packets meet netfilter. */
export const bridgeSysctlOf = (family: Family): string =>
  `net.bridge.bridge-nf-call-${family === "ipv4" ? "ip" : "ip6"}tables`;
