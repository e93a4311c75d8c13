import { readResultCache } from "../cni/cache.ts";
import { readLeases, releaseLeases, restoreLeases } from "../cni/leases.ts";
import type { Settings } from "../config/settings.ts";
import { flushFlowsPast, flushFlowsTo } from "../firewall/conntrack.ts";
import { openFirewall } from "../firewall/firewall.ts";
import type { Reach } from "../firewall/rules.ts";
import { attempt } from "../host/attempt.ts";
import { isFromElsewhere, readVantage } from "../host/clock.ts";
import { uniqueSuffix } from "../host/files.ts";
import type { Programs } from "../host/programs.ts";
import { readLinks } from "../netns/links.ts";
import { surveyNamespaces } from "../netns/namespaces.ts";
import { tracePeers } from "../netns/peers.ts";
import { birthAt, scanProcesses } from "../netns/processes.ts";
import { askRuntimes } from "../runtimes/ask.ts";
import type { RuntimeAnswer } from "../runtimes/sandbox.ts";
import { findEndpoints } from "../runtimes/sockets.ts";
import { type Journal, readJournal } from "../store/journal.ts";
import { holds, pendingRemovals } from "../store/notes.ts";
import { readRecordFiles } from "../store/records.ts";
import type { Node } from "./node.ts";

const RUNTIME_DEADLINE_MS = { plugin: 1000, command: 3000 };

export interface Surroundings {
  caller: "plugin" | "command";
  settings: Settings;
  programs: Programs;
  journal: Journal;
}

/** Good for one sweep: it asks the runtimes once for each reading of the rules. */
export function openNode({ caller, settings, programs, journal }: Surroundings, reach: Reach): Node {
  const { dataDir, leaseDir } = settings;
  const inPlugin = caller === "plugin";
  const firewall = openFirewall(programs, inPlugin ? "selected" : "both");
  let answers: Promise<RuntimeAnswer[]> | undefined;

  return {
    now: readVantage,
    readRules() {
      // An answer that is older than the rules could condemn an ID that has come back since.
      answers = undefined;
      return firewall.read(reach);
    },
    readLedger: async () => ({ files: readRecordFiles(dataDir), holds: holds.keys(dataDir) }),
    readLeases: async () => readLeases(leaseDir),
    readCache: async () => readResultCache(settings.cacheDirs),
    readLinks: async () => readLinks(),
    async recallOwners(fingerprints) {
      const wanted = new Set(fingerprints);
      const line = (text: string) => wanted.has(/"chain":"CNI-DN-(\w+)"/.exec(text)?.[1] ?? "");
      return readJournal(dataDir, { line }).entries.flatMap(({ id, network, pod }) =>
        id && network ? { id, network, pod } : [],
      );
    },
    glance: async () => ({ ...scanProcesses(), runningAdds: [], partial: "the namespaces were not surveyed" }),
    surveyNamespaces: () => surveyNamespaces(programs, inPlugin),
    birthAt,
    tracePeers: (namespaces) => tracePeers(programs, namespaces),
    askRuntimes() {
      const timeoutMs = Math.min(RUNTIME_DEADLINE_MS[caller], programs.deadline());
      answers ??= askRuntimes(findEndpoints(settings.runtimeEndpoints), {
        timeoutMs,
        rememberIn: inPlugin ? dataDir : undefined,
      });
      return answers;
    },

    journal,
    recallRemovals: async (id) => removalsOf(dataDir, id),
    async beginBatch(removals) {
      const batch = uniqueSuffix();
      // A full disk must not stop a rescue. The second look still happens, unless we are also killed.
      if (removals.length > 0) attempt(() => pendingRemovals.write(dataDir, batch, { ...readVantage(), removals }));
      return batch;
    },
    endBatch: async (batch) => void attempt(() => pendingRemovals.remove(dataDir, batch)),
    async unendedRemovals() {
      const now = readVantage();
      return pendingRemovals
        .keys(dataDir)
        .flatMap((batch) => pendingRemovals.read(dataDir, batch) ?? [])
        .filter((pending) => pending.boot === now.boot && !isFromElsewhere(pending, now))
        .flatMap(({ removals }) => removals);
    },

    removeRules: firewall.remove,
    putBackRules: firewall.putBack,
    releaseLeases: (leases) => releaseLeases(programs, leaseDir, leases),
    restoreLeases: (leases) => restoreLeases(programs, leaseDir, leases),
    flushFlowsTo: (forwards) => flushFlowsTo(programs, forwards),
    flushFlowsPast: (forwards) => flushFlowsPast(programs, forwards),
  };
}

function removalsOf(dataDir: string, id: string) {
  const { entries } = readJournal(dataDir, { line: (text) => text.includes(id), segments: 2 });
  return entries.flatMap((entry) => (entry.event === "remove" && entry.id === id ? entry : []));
}
