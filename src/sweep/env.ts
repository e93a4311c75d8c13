// The environment of a plugin call or a command: its settings, its time budget, the data directory and the node.

import type { RemovedFile } from "../cni/attachment.ts";
import type { Settings } from "../cni/settings.ts";
import type { CniConfig } from "../config/chains.ts";
import { type Deadline, readMoment } from "../host/clock.ts";
import { once } from "../host/collections.ts";
import type { Failure, FailureLog } from "../host/failure.ts";
import type { Programs } from "../host/programs.ts";
import type { Flush } from "../netfilter/conntrack.ts";
import { inodeAt } from "../netns/identity.ts";
import type { RecordedNetns } from "../netns/namespaces.ts";
import type { Link, Netns, ProcessScan } from "../netns/netns.ts";
import type { Layout } from "../runtimes/layout.ts";
import type { RuntimeAnswer } from "../runtimes/runtime.ts";
import type { AttachmentRecord } from "../store/record.ts";
import type { Store } from "../store/store.ts";
import type { Firewall, ListScope, Placing } from "../writers/driver.ts";
import type { PortWriter } from "../writers/port-writer.ts";
import type { TableRules } from "../writers/rules.ts";
import { PORT_PLUGIN, WRITERS } from "../writers/writers.ts";
import type { StepItems, StepKind } from "./change.ts";

const RUNTIME_DEADLINE_MS = { plugin: 1000, command: 3000 };

/** How long one search may spend entering namespaces that have no process. Thousands of them can have leaked. */
const IDLE_NAMESPACES_MS = { plugin: 300, command: 30_000 };

interface BaseEnv {
  caller: "plugin" | "command";
  settings: Settings;
  store: Store;
  programs: Programs;
  budget: Budget;
  failures: FailureLog;
  /** Changes are planned and not made, and `store` ignores all writes. */
  isDryRun?: boolean;
  /** Reads the configuration again at each use, because `watch` changes the conflist and most calls never need it. */
  cni(): CniConfig;
  /** Where CRI-O keeps its sandboxes' state, if CRI-O has reported that. */
  runRoot?: string;
}

export interface Env extends BaseEnv {
  dataplane: Dataplane;
}

/** A command also has the CNI directories that the runtimes report. A plugin call must not ask for them. */
export interface CommandEnv extends Env {
  layout: Layout;
}

type Dataplane = ReturnType<typeof openDataplane>;

/**
 * The write for each kind of step. It throws if it fails as a whole, and otherwise returns the `errors` of single
 * items. A write that may find nothing to do also returns the items that it `changed`.
 */
export type StepWrites = {
  [Kind in StepKind]: (
    items: StepItems[Kind][],
    isolate: boolean,
  ) => Promise<{ changed?: StepItems[Kind][]; errors?: Map<StepItems[Kind], Failure> }>;
};

/** How a run divides its time. A plugin call has a few seconds, so a slow step must leave some for the later steps. */
export const budgetOf = (totalMs = 5000) => ({
  totalMs,

  // These count from the start of the process.
  /** A call that is still running hands its request to the follow-up, in case it cannot finish. */
  lateMs: 0.4 * totalMs,
  /** The call stops waiting, and reports what it has left undone. */
  deadlineMs: 0.88 * totalMs,
  /** The watchdog ends the call, even inside a system call that hangs. */
  watchdogMs: 0.94 * totalMs,

  // These count back from the deadline.
  /** A removal begins only if this much is left for its recheck. */
  recheckMs: 0.1 * totalMs,
  /** Waiting and gathering evidence leave this much for the removal. A run that has less is out of time. */
  removalMs: 0.14 * totalMs,
});

export type Budget = ReturnType<typeof budgetOf>;

/** A deadline that comes `reserveMs` before the given one. */
export const withReserve =
  (reserveMs: number, deadline: Deadline): Deadline =>
  () =>
    Math.max(0, deadline() - reserveMs);

/**
 * The kernel, the runtimes and the other plugins' files, as one interface. The model-based test simulates a node behind
 * it. Each module is imported on use, because loading it would slow every ADD.
 */
export function openDataplane(base: BaseEnv) {
  const { caller, settings, programs, budget, store, cni, runRoot } = base;
  const inPlugin = caller === "plugin";
  const firewall = once(async () => (await import("../writers/firewall.ts")).openFirewall(programs, inPlugin));

  const plugins = async () => (await import("../netns/processes.ts")).knownPlugins(cni);
  const beforeRecheck = withReserve(budget.recheckMs / 2, programs.deadline);

  return {
    now: readMoment,
    netnsInodeAt: inodeAt,
    inspectSandbox: async (path: string, hostLink?: string) =>
      (await import("../netns/identity.ts")).inspectSandbox(path, hostLink),
    readOwnRules: (record: AttachmentRecord) => PORT_PLUGIN.readOwnRules(programs, record),
    probeRules: (record: AttachmentRecord) => yieldToEventLoop().then(() => PORT_PLUGIN.probeRules(record)),
    probeRuntimeMappings: () =>
      yieldToEventLoop().then(() => fromEachWriter((writer) => writer.probeRuntimeMappings?.())),

    readRules: async (scope: ListScope) => (await firewall()).read(scope),
    readLinks: async () => (await import("../netns/links.ts")).readLinks(),

    scanProcesses: async () => (await import("../netns/processes.ts")).scanProcesses(),
    async readRunning() {
      const { readCommands, readRunningCalls } = await import("../netns/processes.ts");
      const writerPrograms = WRITERS.flatMap(({ program }) => program ?? []);
      return { calls: readRunningCalls(await plugins()), commands: readCommands(writerPrograms) };
    },
    readNamespaces: async (links: Link[], scan: ProcessScan, recorded: RecordedNetns[]) =>
      (await import("../netns/namespaces.ts")).readNamespaces(links, scan, {
        recorded,
        plugins: await plugins(),
        idleMs: IDLE_NAMESPACES_MS[caller],
      }),

    readAddresses: async (known: Netns[]) => (await import("../netns/namespaces.ts")).readAddresses(known),
    /** The namespaces behind the veths that are not in `known`, with their addresses. */
    async followOtherVeths(known: Set<number>): Promise<Netns[]> {
      const links = (await import("../netns/links.ts")).readLinks().filter(({ index }) => !known.has(index));
      return [...(await (await import("../netns/addresses.ts")).followVeths(links, () => 0)).values()];
    },
    readLeases: async () => (await import("../cni/leases.ts")).readLeases(settings.leaseDir, cni().chains),
    readCache: async (ids: string[]) =>
      (await import("../cni/cache.ts")).readResultCache(settings.cacheDirs, inPlugin ? ids : undefined),
    readSavedPorts: (ids: string[]) => fromEachWriter((writer) => writer.readSavedPorts?.(ids, runRoot)),
    readNames: () => fromEachWriter((writer) => writer.readNames?.()),
    async readPublished(runtimes: RuntimeAnswer[]) {
      const { isOnThisHost, withTimeout } = await import("../runtimes/ask.ts");
      const allowedMs = Math.min(RUNTIME_DEADLINE_MS[caller], programs.deadline());
      const asked = runtimes
        .filter(isOnThisHost)
        .flatMap((runtime) =>
          WRITERS.map(
            ({ readPublished }) => readPublished && withTimeout(allowedMs, (signal) => readPublished(runtime, signal)),
          ),
        );
      return (await Promise.all(asked)).filter((answer) => answer !== undefined);
    },
    readForwardRules: async () => (await firewall()).readForwardRules(),
    readIptablesModes: async (hostPids: number[]) =>
      (await import("../netfilter/iptables/selection.ts")).readIptablesModes(programs, hostPids),
    askRuntimes: async () =>
      (await import("../runtimes/ask.ts")).askRuntimes(settings.runtimeEndpoints, {
        timeoutMs: RUNTIME_DEADLINE_MS[caller],
        deadline: withReserve(budget.removalMs, programs.deadline),
        hung: inPlugin ? store.last : undefined,
      }),

    flushFlows: async (flush: Flush) => (await import("../netfilter/conntrack.ts")).flushFlows(flush, beforeRecheck),
    /** Only apply.ts calls these. */
    write: stepWrites(base, firewall, beforeRecheck),
  };
}

/** Removing files and leases stops at `removalDeadline`, so that time is left to put them back. */
function stepWrites(
  { programs, settings, cni }: BaseEnv,
  firewall: () => Promise<Firewall>,
  removalDeadline: Deadline,
): StepWrites {
  const { deadline } = programs;
  const leases = () => import("../cni/leases.ts");
  const files = () => import("../cni/files.ts");
  const place = (how: Placing) => async (sets: TableRules[]) => ({
    changed: await (await firewall()).place(how, sets),
  });
  const removeFiles = async (items: RemovedFile[]) => ({
    changed: await (await files()).removeFiles(removalDeadline, items),
  });
  return {
    removeSavedPorts: removeFiles,
    removeRules: async (sets, isolate) => ({ errors: await (await firewall()).remove(sets, isolate) }),
    releaseLeases: async (items) => ({
      changed: await (await leases()).releaseLeases(removalDeadline, settings.leaseDir, items),
    }),
    removeFiles,
    reorderRules: place("reorder"),
    restoreOrder: place("restoreOrder"),
    putBackRules: place("putBack"),
    restoreFiles: async (items) => ({ changed: await (await files()).restoreFiles(deadline, items) }),
    restoreLeases: async (items) => ({
      changed: await (await leases()).restoreLeases(deadline, settings.leaseDir, items),
    }),
    async rewriteRules(rewrites) {
      for (const lost of rewrites) await PORT_PLUGIN.rewriteRules(programs, await firewall(), cni(), lost);
      return {};
    },
    async deleteFlows(flows) {
      (await import("../netfilter/conntrack.ts")).deleteFlows(flows, deadline);
      return {};
    },
    async deleteChain(chains) {
      const { openTable } = await import("../netfilter/iptables/restore.ts");
      for (const { iptables, family, table, chain } of chains)
        await openTable(programs, iptables, family, table).commit([`-X ${chain}`]);
      return {};
    },
  };
}

/** A probe blocks the event loop. Yielding first lets the caller start iptables, which then runs during the probe. */
const yieldToEventLoop = () => new Promise((resolve) => setImmediate(resolve));

const fromEachWriter = async <Item>(read: (writer: PortWriter) => Promise<Item[]> | undefined): Promise<Item[]> =>
  (await Promise.all(WRITERS.map(read))).flatMap((items) => items ?? []);
