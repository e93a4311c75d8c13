// Reads processes from /proc: their network namespaces, and the CNI plugins and other programs that are running.

import { existsSync, readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { basename, dirname } from "node:path";
import { pluginTypesOf } from "../cni/ipam.ts";
import type { CniConfig } from "../config/chains.ts";
import { attempt, type FailureCode, hasCode, messageOf, okValue, tolerate } from "../host/failure.ts";
import { realPathOf } from "../host/files.ts";
import { inodeAt, inodeOf } from "./identity.ts";
import { emptyNetns, type ProcessScan, type RunningAdd } from "./netns.ts";

/** The errors that reading /proc/PID gives once the process has ended. */
export const PROCESS_ENDED: FailureCode[] = ["ENOENT", "ESRCH", "EINVAL"];

export const RUNTIME_DAEMON = /^(containerd|dockerd|crio|cri-dockerd|k3s-server|k3s-agent|nomad)$/;

/** The plugins that write the rules which we remove. They are recognised even if no conflist can be read. */
const RULE_WRITING_TYPES = ["portmap", "bridge", "ptp", "firewall"];

export interface RunningCall {
  verb: string;
  id: string;
  netns: string;
}

/** The file names and directories by which a CNI plugin's executable is recognised. */
export interface KnownPlugins {
  types: string[];
  binDirs: string[];
}

export const readPids = (): number[] => readdirSync("/proc").map(Number).filter(Number.isInteger);

/** Which network namespaces have a process in them. */
export function scanProcesses(): ProcessScan {
  const members = new Map<number, number[]>();
  const refusals = new Map<number, string>();
  for (const pid of readPids()) {
    try {
      const member = membershipOf(pid);
      if (!member) continue;
      const pids = members.get(member.inode) ?? [];
      members.set(member.inode, pids);
      pids.push(member.task);
    } catch (error) {
      if (!hasCode(error, ...PROCESS_ENDED)) refusals.set(pid, messageOf(error));
    }
  }
  let blindSpot: string | undefined;
  for (const [pid, why] of refusals) {
    const isAccountedFor = attempt(
      () => tolerate(PROCESS_ENDED, () => addToItsGroup(pid, [...members.values()])) ?? true,
    );
    if (!okValue(isAccountedFor)) blindSpot = `process ${pid} cannot be inspected: ${why}`;
  }
  const ours = inodeOf("self");
  const namespaces = [...members].flatMap(([inode, pids]) => (inode === ours ? [] : { ...emptyNetns(inode), pids }));
  return { namespaces, hostPids: members.get(ours) ?? [], blindSpot };
}

/** The name is cut to 15 bytes. It is empty for a process that has ended or is hidden from us. */
export const processName = (pid: number): string =>
  tolerate([...PROCESS_ENDED, "EACCES", "EPERM"], () => readFileSync(`/proc/${pid}/comm`, "utf8").trim()) ?? "";

/** Call this only for a known program: reading the arguments of a process that is stuck in the kernel hangs. */
export const argumentsOf = (pid: number): string[] =>
  tolerate(PROCESS_ENDED, () => readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0").slice(0, -1)) ?? [];

/** Undefined for a process that has ended, even if its parent has not collected it yet. */
export function parentOf(pid: number): number | undefined {
  const status = tolerate(PROCESS_ENDED, () => readFileSync(`/proc/${pid}/status`, "utf8")) ?? "";
  const hasEnded = /^State:\s+Z/m.test(status) && /^Threads:\s+1$/m.test(status);
  const parent = /^PPid:\s+(\d+)/m.exec(status)?.[1];
  return parent && !hasEnded ? Number(parent) : undefined;
}

/** What each descriptor leads to, such as `socket:[21433]`. Empty if the process has ended or is hidden from us. */
export function descriptorsOf(pid: number): Map<number, string> {
  const unreadable: FailureCode[] = [...PROCESS_ENDED, "EACCES"];
  const descriptors = tolerate(unreadable, () => readdirSync(`/proc/${pid}/fd`)) ?? [];
  return new Map(
    descriptors.map((fd) => [Number(fd), tolerate(unreadable, () => readlinkSync(`/proc/${pid}/fd/${fd}`)) ?? ""]),
  );
}

/**
 * Whether the node is itself a container, as under kind. k3d with host networking also has a daemon and a PID 1 in our
 * network namespace, but does not count, because that namespace is the machine's.
 */
export function isNodeContainer({ hostPids }: ProcessScan): boolean {
  // Only the machine's own network namespace has this setting.
  const isMachineNetns = existsSync("/proc/sys/net/core/netdev_max_backlog");
  return !isMachineNetns && hostPids.includes(1) && hostPids.some((pid) => RUNTIME_DAEMON.test(processName(pid)));
}

export const runningAdds = ({ hostPids }: ProcessScan, plugins: KnownPlugins): RunningAdd[] =>
  readRunningCalls(plugins, hostPids).flatMap(({ id, verb, netns }) =>
    verb === "ADD" ? { id, inode: inodeAt(netns) } : [],
  );

/**
 * The CNI calls that other processes are running. Only plugins are inspected, because reading the environment of a
 * process that is stuck in the kernel hangs.
 */
export function readRunningCalls({ types, binDirs }: KnownPlugins, pids = readPids()): RunningCall[] {
  function isPlugin(pid: number): boolean {
    const program = readlinkSync(`/proc/${pid}/exe`).replace(/ \(deleted\)$/, "");
    // k3s has one program for all plugins, which is named cni.
    return program.includes("cni") || binDirs.includes(dirname(program)) || types.includes(basename(program));
  }
  return pids.flatMap((pid) => okValue(attempt(() => (pid !== process.pid && isPlugin(pid) ? callOf(pid) : []))) ?? []);
}

/** The processes of these programs in our network namespace, and those whose namespace we cannot read. */
export function readCommands(programs: string[]): { program: string; args: string[] }[] {
  const ours = inodeOf("self");
  return readPids().flatMap((pid) => {
    const program = processName(pid);
    if (!programs.includes(program)) return [];
    const netns = attempt(() => inodeOf(pid));
    return netns.ok && netns.value !== ours ? [] : { program, args: argumentsOf(pid).slice(1) };
  });
}

/** Returns a look-up in a process's environment. Like `argumentsOf`, call it only for a known program. */
export function variablesOf(pid: number): (name: string) => string | undefined {
  const variables = readFileSync(`/proc/${pid}/environ`, "utf8").split("\0");
  return (name) => variables.find((variable) => variable.startsWith(`${name}=`))?.slice(name.length + 1);
}

export function knownPlugins(cni: () => CniConfig): KnownPlugins {
  const { chains = [], binDirs = [] } = okValue(attempt(cni)) ?? {};
  return { types: [...RULE_WRITING_TYPES, ...chains.flatMap(pluginTypesOf)], binDirs: binDirs.map(realPathOf) };
}

function membershipOf(pid: number): { task: number; inode: number } | undefined {
  const mainInode = tolerate(["ENOENT"], () => inodeOf(pid));
  if (mainInode) return { task: pid, inode: mainInode };
  // A process whose main thread has ended looks like a zombie, although its other threads still run.
  for (const task of readdirSync(`/proc/${pid}/task`).map(Number)) {
    const inode = tolerate(PROCESS_ENDED, () => inodeOf(task));
    if (inode) return { task, inode };
  }
  return undefined;
}

/**
 * Adds a process that is more privileged than we are to the group of PIDs in its namespace. Returns false if no group
 * matches. Anyone may stat `/proc/PID/net/dev`, and its inode differs for each namespace.
 */
function addToItsGroup(pid: number, groups: number[][]): boolean {
  const netDevInodeOf = (member: number) => statSync(`/proc/${member}/net/dev`).ino;
  const netDevInode = netDevInodeOf(pid);
  const group = groups.find(([first]) => first && tolerate(PROCESS_ENDED, () => netDevInodeOf(first)) === netDevInode);
  group?.push(pid);
  return group !== undefined;
}

function callOf(pid: number): RunningCall[] {
  const [verb, id, netns = ""] = ["CNI_COMMAND", "CNI_CONTAINERID", "CNI_NETNS"].map(variablesOf(pid));
  return verb && id ? [{ verb, id, netns }] : [];
}
