import { existsSync, readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { basename, dirname } from "node:path";
import { pluginTypesOf } from "../cni/ipam.ts";
import type { CniConfig } from "../config/chains.ts";
import { attempt, type FailureCode, hasCode, messageOf, tolerate } from "../host/failure.ts";
import { realPathOf } from "../host/files.ts";
import { inodeAt, inodeOf } from "./identity.ts";
import { emptyNetns, type ProcessScan, type RunningAdd } from "./netns.ts";

/** What reading /proc/PID gives once the process has ended. */
export const ENDED: FailureCode[] = ["ENOENT", "ESRCH", "EINVAL"];

export const RUNTIME_DAEMON = /^(containerd|dockerd|crio|cri-dockerd|k3s-server|k3s-agent|nomad)$/;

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
      if (!hasCode(error, ...ENDED)) refusals.set(pid, messageOf(error));
    }
  }
  let blindSpot: string | undefined;
  for (const [pid, why] of refusals) {
    const placed = attempt(() => tolerate(ENDED, () => place(pid, [...members.values()])) ?? true);
    if (!placed.ok || !placed.value) blindSpot = `process ${pid} cannot be inspected: ${why}`;
  }
  const ours = inodeOf("self");
  const namespaces = [...members].flatMap(([inode, pids]) => (inode === ours ? [] : { ...emptyNetns(inode), pids }));
  return { namespaces, hostPids: members.get(ours) ?? [], blindSpot };
}

/** For a process that is more privileged than we are. Anyone may stat its `net/dev`, of which each namespace has its own. */
function place(pid: number, groups: number[][]): boolean {
  const markOf = (member: number) => statSync(`/proc/${member}/net/dev`).ino;
  const mark = markOf(pid);
  const home = groups.find(([first]) => first && tolerate(ENDED, () => markOf(first)) === mark);
  home?.push(pid);
  return home !== undefined;
}

function membershipOf(pid: number): { task: number; inode: number } | undefined {
  const own = tolerate(["ENOENT"], () => inodeOf(pid));
  if (own) return { task: pid, inode: own };
  // A process whose main thread has ended looks like a zombie, though its other threads serve on.
  for (const task of readdirSync(`/proc/${pid}/task`).map(Number)) {
    const inode = tolerate(ENDED, () => inodeOf(task));
    if (inode) return { task, inode };
  }
  return undefined;
}

/** Cut to 15 bytes, and empty for a process that has ended or is hidden from us. */
export const processName = (pid: number): string =>
  tolerate([...ENDED, "EACCES", "EPERM"], () => readFileSync(`/proc/${pid}/comm`, "utf8").trim()) ?? "";

/** Ask only of a process that you expect: reading them from one that is stuck in the kernel would hang us with it. */
export const argumentsOf = (pid: number): string[] =>
  tolerate(ENDED, () => readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0").slice(0, -1)) ?? [];

/** k3d with host networking has a daemon and a PID 1 in our network namespace too, but that is the machine's own. */
export function isNodeContainer({ hostPids }: ProcessScan): boolean {
  // Only the machine's own network namespace has this setting.
  const isMachines = existsSync("/proc/sys/net/core/netdev_max_backlog");
  return !isMachines && hostPids.includes(1) && hostPids.some((pid) => RUNTIME_DAEMON.test(processName(pid)));
}

export const runningAdds = ({ hostPids }: ProcessScan, plugins: KnownPlugins): RunningAdd[] =>
  readRunningCalls(plugins, hostPids).flatMap(({ id, verb, netns }) =>
    verb === "ADD" ? { id, inode: inodeAt(netns) } : [],
  );

/**
 * The CNI calls that other processes serve. Only plugins are read, because reading the environment of a process that is
 * stuck in the kernel would hang us with it.
 */
export function readRunningCalls({ types, binDirs }: KnownPlugins, pids = readPids()): RunningCall[] {
  function isPlugin(pid: number): boolean {
    const program = readlinkSync(`/proc/${pid}/exe`).replace(/ \(deleted\)$/, "");
    // k3s has one program for all plugins, which is named cni.
    return program.includes("cni") || binDirs.includes(dirname(program)) || types.includes(basename(program));
  }
  return pids.flatMap((pid) => {
    const call = attempt(() => (pid !== process.pid && isPlugin(pid) ? callOf(pid) : []));
    return call.ok ? call.value : [];
  });
}

/** The processes of these programs in our network namespace. One whose namespace is hidden from us counts. */
export function readCommands(programs: string[]): { program: string; args: string[] }[] {
  const ours = inodeOf("self");
  return readPids().flatMap((pid) => {
    const program = processName(pid);
    if (!programs.includes(program)) return [];
    const netns = attempt(() => inodeOf(pid));
    return netns.ok && netns.value !== ours ? [] : { program, args: argumentsOf(pid).slice(1) };
  });
}

export interface RunningCall {
  verb: string;
  id: string;
  netns: string;
}

/** A look-up in a process's environment. Ask only of a process that you expect, as with its arguments. */
export function variablesOf(pid: number): (name: string) => string | undefined {
  const variables = readFileSync(`/proc/${pid}/environ`, "utf8").split("\0");
  return (name) => variables.find((variable) => variable.startsWith(`${name}=`))?.slice(name.length + 1);
}

function callOf(pid: number): RunningCall[] {
  const [verb, id, netns = ""] = ["CNI_COMMAND", "CNI_CONTAINERID", "CNI_NETNS"].map(variablesOf(pid));
  return verb && id ? [{ verb, id, netns }] : [];
}

/** What tells a CNI plugin's program from any other. */
export interface KnownPlugins {
  types: string[];
  binDirs: string[];
}

/** Those that write the rules which we remove, also where no chain that names them can be read. */
const RULE_WRITING_TYPES = ["portmap", "bridge", "ptp", "firewall"];

export function knownPlugins(cni: () => CniConfig): KnownPlugins {
  const read = attempt(cni);
  const { chains = [], binDirs = [] } = read.ok ? read.value : {};
  return { types: [...RULE_WRITING_TYPES, ...chains.flatMap(pluginTypesOf)], binDirs: binDirs.map(realPathOf) };
}
