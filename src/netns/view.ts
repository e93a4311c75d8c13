import type { Link } from "./links.ts";

export interface Namespace {
  inode: number;
  pids: number[];
  /** Where it is mounted, as the mounting process sees it. */
  mounts: string[];
  /** Paths by which we can enter it. */
  doors: string[];
  addresses: string[];
  /** Whether it has an interface that could carry a pod's traffic. */
  linked: boolean;
  /** Set once asked, if all its interfaces are veths: those of their peers that are our links. */
  peers?: Link[];
}

/** An ADD that another plugin is running right now. */
export interface RunningAdd {
  id: string;
  inode?: number;
}

/** The network namespaces of the node. */
export interface View {
  namespaces: Namespace[];
  runningAdds: RunningAdd[];
  /** Why something may be missing. What a partial view shows is true; what it lacks proves nothing. */
  partial?: string;
}

export const emptyNamespace = (inode: number): Namespace => ({
  inode,
  pids: [],
  mounts: [],
  doors: [],
  addresses: [],
  linked: false,
});

/** gVisor and virtual machines take the address off the interface, so such a namespace could be anyone's. */
export const isOpaque = ({ linked, pids, addresses }: Namespace): boolean =>
  linked && pids.length > 0 && addresses.length === 0;
