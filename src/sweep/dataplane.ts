// The kernel, the runtimes and the other plugins' files, as one interface. The model-based test simulates a node behind it.
// An ADD pays for every module that it loads, so each is imported on use.

import type { Family } from "../cni/address.ts";
import type { DatedLease, Lease } from "../cni/attachment.ts";
import type { RemovedFile } from "../cni/files.ts";
import type { CniConfig } from "../config/chains.ts";
import type { Settings } from "../config/settings.ts";
import { readMoment } from "../host/clock.ts";
import { once } from "../host/collections.ts";
import type { Programs } from "../host/programs.ts";
import type { Flow, Flush } from "../netfilter/conntrack.ts";
import type { IptablesMode } from "../netfilter/iptables/tools.ts";
import { inodeAt } from "../netns/identity.ts";
import type { Link, ProcessScan } from "../netns/netns.ts";
import type { RecordedNetns } from "../netns/visible.ts";
import type { AttachmentRecord, WriterName } from "../store/record.ts";
import type { Store } from "../store/store.ts";
import type { MissingRules } from "../verdict/repair.ts";
import type { Placing } from "../writers/firewall.ts";
import { WRITERS } from "../writers/port-writers.ts";
import type { ListScope, TableRules } from "../writers/rules.ts";
import { type Budget, leaving } from "./budget.ts";

const RUNTIME_DEADLINE_MS = { plugin: 1000, command: 3000 };

/** How long one search enters namespaces that have no process, of which thousands can have leaked. */
const IDLE_NAMESPACES_MS = { plugin: 300, command: 30_000 };

/** A probe blocks. So it lets the caller start iptables first, which then runs beside it. */
const nextTurn = () => new Promise((resolve) => setImmediate(resolve));

export interface BaseEnv {
  caller: "plugin" | "command";
  settings: Settings;
  store: Store;
  programs: Programs;
  budget: Budget;
  /** Read afresh at each call: `watch` changes the conflist, and most plugin calls never need it. */
  cni(): CniConfig;
  /** Where CRI-O keeps its sandboxes' state, if it has told. */
  runRoot?: string;
}

export type Dataplane = ReturnType<typeof openDataplane>;

export function openDataplane({ caller, settings, programs, budget, store, cni, runRoot }: BaseEnv) {
  const inPlugin = caller === "plugin";
  const firewall = once(async () => (await import("../writers/firewall.ts")).openFirewall(programs, inPlugin));
  const leases = () => import("../cni/leases.ts");
  const plugins = async () => (await import("../config/plugins.ts")).knownPlugins(cni);
  const beforeSecondLook = leaving(budget.secondLookMs / 2, programs.deadline);

  return {
    now: readMoment,
    netnsInodeAt: inodeAt,
    inspectSandbox: async (path: string, hostLink?: string) =>
      (await import("../netns/inspect.ts")).inspectSandbox(path, hostLink),
    readOwnRules: async (record: AttachmentRecord) =>
      (await import("../writers/portmap/own-rules.ts")).readOwnRules(programs, record),
    probeRules: (record: AttachmentRecord) =>
      nextTurn().then(async () => (await import("../writers/portmap/probe.ts")).probeRules(record)),
    probeMappings: () => nextTurn().then(async () => (await import("../writers/crio/probe.ts")).probeMappings()),

    readRules: async (scope: ListScope) => (await firewall()).read(scope),
    readLinks: async () => (await import("../netns/links.ts")).readLinks(),
    linkTest: async () => (await import("../netns/links.ts")).stands,
    scanProcesses: async () => (await import("../netns/processes.ts")).scanProcesses(),
    async readRunning() {
      const { readCommands, readRunningCalls } = await import("../netns/processes.ts");
      const programs = Object.values(WRITERS).flatMap(({ program }) => program ?? []);
      return { calls: readRunningCalls(await plugins()), commands: readCommands(programs) };
    },
    readNamespaces: async (links: Link[], scan: ProcessScan, recorded: RecordedNetns[]) =>
      (await import("../netns/namespaces.ts")).readNamespaces(links, scan, {
        recorded,
        plugins: await plugins(),
        idleMs: IDLE_NAMESPACES_MS[caller],
      }),
    containerOf: async (writer: WriterName, pid?: number) => WRITERS[writer].containerOf?.(pid),
    readLeases: async () => (await leases()).readLeases(settings.leaseDir, cni().chains),
    readCache: async (ids: string[]) =>
      (await import("../cni/cache.ts")).readResultCache(settings.cacheDirs, inPlugin ? ids : undefined),
    async readPublications(ids: string[]) {
      const reading = Object.values(WRITERS).map((writer) => writer.readPublications?.(ids, runRoot) ?? []);
      return (await Promise.all(reading)).flat();
    },
    readForwardRules: async () => (await firewall()).readForwardRules(),
    readIptablesModes: async (hostPids: number[]) =>
      (await import("../netfilter/iptables/modes.ts")).readIptablesModes(programs, hostPids),
    askRuntimes: async () =>
      (await import("../runtimes/ask.ts")).askRuntimes(settings.runtimeEndpoints, {
        timeoutMs: RUNTIME_DEADLINE_MS[caller],
        deadline: leaving(budget.removalMs, programs.deadline),
        hung: inPlugin ? store.last : undefined,
      }),

    /** Only for what writer.ts runs. */
    write: {
      removeRules: async (tables: TableRules[], isolate: boolean) => (await firewall()).remove(tables, isolate),
      placeRules: async (how: Placing, tables: TableRules[]) => (await firewall()).place(how, tables),
      rerunPlugins: async (missing: MissingRules, mode?: IptablesMode) =>
        (await import("./rerun.ts")).rerunPlugins(programs, cni(), missing, mode),
      releaseLeases: async (leaked: DatedLease[]) =>
        (await leases()).releaseLeases(beforeSecondLook, settings.leaseDir, leaked),
      restoreLeases: async (released: Lease[]) =>
        (await leases()).restoreLeases(programs.deadline, settings.leaseDir, released),
      removeFiles: async (files: RemovedFile[]) =>
        (await import("../cni/files.ts")).removeFiles(beforeSecondLook, files),
      restoreFiles: async (files: RemovedFile[]) =>
        (await import("../cni/files.ts")).restoreFiles(programs.deadline, files),
      deleteCanary: async (mode: IptablesMode, family: Family) =>
        (await import("../writers/kube-proxy/canary.ts")).deleteCanary(programs, mode, family),
      deleteFlows: async (flows: Flow[]) =>
        (await import("../netfilter/conntrack.ts")).deleteFlows(flows, programs.deadline),
      flushFlows: async (flush: Flush) =>
        (await import("../netfilter/conntrack.ts")).flushFlows(flush, beforeSecondLook),
    },
  };
}
