import { readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { attempt, hasCode, messageOf, tolerate } from "../host/attempt.ts";
import { emptyNamespace, type Namespace, type RunningAdd } from "./view.ts";

/** What reading /proc/PID gives once the process has ended. */
export const ENDED = ["ENOENT", "ESRCH", "EINVAL"];

const INITIAL_PID_NAMESPACE = 0xeffffffc;
const RUNTIME_DAEMON = /^(containerd|dockerd|crio|cri-dockerd|k3s-server|k3s-agent)$/;

export interface ProcessScan {
  namespaces: Namespace[];
  /** Why a process may have been missed. */
  partial?: string;
}

/** Which network namespaces have a process in them. */
export function scanProcesses(): ProcessScan {
  const namespaces = new Map<number, Namespace>();
  const refusals = new Map<number, string>();
  for (const pid of readdirSync("/proc").map(Number).filter(Number.isInteger)) {
    try {
      const member = membershipOf(pid);
      if (!member) continue;
      const namespace = namespaces.get(member.inode) ?? emptyNamespace(member.inode);
      namespaces.set(member.inode, namespace);
      namespace.pids.push(member.task);
    } catch (error) {
      if (!hasCode(error, ...ENDED)) refusals.set(pid, messageOf(error));
    }
  }
  const scan: ProcessScan = { namespaces: [...namespaces.values()] };
  for (const [pid, why] of refusals) {
    const placed = attempt(() => tolerate(ENDED, () => place(pid, scan.namespaces)) ?? true);
    if (!placed.ok || !placed.value) scan.partial = `process ${pid} cannot be inspected: ${why}`;
  }
  return scan;
}

/** For a process that is more privileged than we are. Anyone may stat its `net/dev`, of which each namespace has its own. */
function place(pid: number, namespaces: Namespace[]): boolean {
  const markOf = (member: number) => statSync(`/proc/${member}/net/dev`).ino;
  const mark = markOf(pid);
  const home = namespaces.find(({ pids: [first] }) => first && tolerate(ENDED, () => markOf(first)) === mark);
  home?.pids.push(pid);
  return home !== undefined;
}

export function namespaceOf(pid: number | "self", kind: "net" | "mnt" | "pid" = "net"): number {
  return Number(readlinkSync(`/proc/${pid}/ns/${kind}`).slice(kind.length + 2, -1));
}

function membershipOf(pid: number): { task: number; inode: number } | undefined {
  const own = tolerate(["ENOENT"], () => namespaceOf(pid));
  if (own) return { task: pid, inode: own };
  // A process whose main thread has ended looks like a zombie, though its other threads serve on.
  for (const task of readdirSync(`/proc/${pid}/task`).map(Number)) {
    const inode = tolerate(ENDED, () => namespaceOf(task));
    if (inode) return { task, inode };
  }
  return undefined;
}

/** Whether our PID namespace holds all the node's processes. `hostPids` are those in our network namespace. */
export function seesNodeProcesses(hostPids: number[]): boolean {
  const nameOf = (pid: number) => tolerate(ENDED, () => readFileSync(`/proc/${pid}/comm`, "utf8").trim()) ?? "";
  return (
    namespaceOf("self", "pid") === INITIAL_PID_NAMESPACE || hostPids.some((pid) => RUNTIME_DAEMON.test(nameOf(pid)))
  );
}

/**
 * Best effort, since it can only add life. Only programs from a CNI directory are read, because reading the
 * environment of a process that is stuck in the kernel would hang us with it.
 */
export function runningAdds(hostPids: number[]): RunningAdd[] {
  return hostPids.flatMap((pid) => {
    const add = attempt(() =>
      pid !== process.pid && /cni/.test(readlinkSync(`/proc/${pid}/exe`)) ? addRunBy(pid) : [],
    );
    return add.ok ? add.value : [];
  });
}

function addRunBy(pid: number): RunningAdd[] {
  const variables = readFileSync(`/proc/${pid}/environ`, "utf8").split("\0");
  const lookUp = (name: string) =>
    variables.find((variable) => variable.startsWith(`${name}=`))?.slice(name.length + 1);
  const id = lookUp("CNI_CONTAINERID");
  if (!id || lookUp("CNI_COMMAND") !== "ADD") return [];
  return [{ id, inode: inodeAt(lookUp("CNI_NETNS") ?? "") }];
}

const nsfsDevice = () => statSync("/proc/self/ns/net").dev;

/** The namespace at a path. Undefined if there is none, as when only the empty file under a mount is left. */
export function inodeAt(path: string): number | undefined {
  const stats = attempt(() => statSync(path));
  return stats.ok && stats.value.dev === nsfsDevice() ? stats.value.ino : undefined;
}

/** When the process behind a /proc path started, or the namespace at any other path was mounted. */
export function birthAt(path: string): string | undefined {
  const [, pid] = /^\/proc\/(\d+)\/ns\/net$/.exec(path) ?? [];
  const startTimeOf = () =>
    readFileSync(`/proc/${pid}/stat`, "utf8")
      .replace(/^.*\) /s, "")
      .split(" ")[19];
  const birth = attempt(() => (pid ? startTimeOf() : String(statSync(path).ctimeMs)));
  return birth.ok ? birth.value : undefined;
}
