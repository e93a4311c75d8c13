// Builds what a command works with: it finds the node's CNI directories, settings and firewall programs.

import { dirname } from "node:path";
import { readResultCache } from "../cni/cache.ts";
import { DEFAULT_SETTINGS, parseSettings } from "../cni/settings.ts";
import { cachedChains, ledgerEntryOf } from "../config/chains.ts";
import { readConfDir } from "../config/conf-dir.ts";
import { detectPlatform } from "../config/platforms.ts";
import { oldestFirst } from "../host/boot-stamp.ts";
import { deadlineIn } from "../host/clock.ts";
import { distinct, once } from "../host/collections.ts";
import { attempt, FailureLog, okValue } from "../host/failure.ts";
import { programsOn, STANDARD_PATH, splitPath } from "../host/programs.ts";
import type { Stdio } from "../host/stdio.ts";
import { withWriterFirst } from "../netfilter/iptables/selection.ts";
import { chooseConfDir, locate } from "../runtimes/layout.ts";
import { multusLoadsDropIns } from "../runtimes/multus.ts";
import { askStatuses } from "../runtimes/status.ts";
import { openJournal } from "../store/journal.ts";
import { openNotes } from "../store/notes.ts";
import { goodRecords } from "../store/record.ts";
import { readRecordFiles } from "../store/records.ts";
import { openReadOnlyStore, openStore } from "../store/store.ts";
import { namedDirsIn } from "../store/upgrade.ts";
import { budgetOf, type CommandEnv, openDataplane } from "../sweep/env.ts";
import { WRITERS } from "../writers/writers.ts";
import { type Flags, keysOf } from "./flags.ts";

/** Long enough for a whole nat table beside kube-proxy in legacy mode, and short enough for a timer. */
const DEADLINE_MS = 120_000;

/** How long a runtime may take to name its CNI directories. After that, they are found from the other sources. */
const STATUS_MS = 1500;

export interface CommandIo {
  flags: Flags;
  stdio: Stdio;
  failures?: FailureLog;
}

export interface Context extends CommandEnv, Omit<CommandIo, "failures"> {}

/** `looksAtNode` is false for a command that needs only the store. */
export async function openContext(command: string, flags: Flags, stdio: Stdio, looksAtNode = true): Promise<Context> {
  if (process.geteuid?.() !== 0)
    throw new Error(`${command} needs root to read the firewall and the ledger; try: sudo ledger ${command}`);
  const platform = detectPlatform();
  const deadline = deadlineIn(DEADLINE_MS);
  const installation = openNotes(flags["data-dir"] ?? DEFAULT_SETTINGS.dataDir).installation.read("current");
  const remembered = namedDirsIn(installation, platform);
  const named = { confDir: flags["conf-dir"] ?? remembered.confDir, binDir: flags["bin-dir"] ?? remembered.binDir };
  const installed = installation && {
    confDir: installation.confDir,
    binDirs: installation.binDirs ?? [installation.binDir],
  };

  // Flags come first, then the chain's own entry, then the defaults.
  const settingsIn = (confDir: string) => {
    const entry = readConfDir(confDir).chains.flatMap((chain) => ledgerEntryOf(chain) ?? [])[0] ?? installation?.entry;
    return parseSettings(keysOf(flags), parseSettings(entry ?? {}).settings).settings;
  };
  // The entry lists the runtimes to ask, but they tell which directory has the entry. So start with the likeliest one.
  const endpoints = looksAtNode
    ? settingsIn(named.confDir ?? installation?.confDir ?? platform.confDir).runtimeEndpoints
    : [];
  const sources = { named, installed, platform, statuses: await askStatuses(endpoints, STATUS_MS) };
  const settings = settingsIn(chooseConfDir(sources).confDir);

  // The survey reports what cannot be read. Here the records and the cache only give hints.
  const stored = okValue(attempt(() => goodRecords(readRecordFiles(settings.dataDir)))) ?? [];
  const records = stored.toSorted((a, b) => oldestFirst(b, a));
  const cache = once(() => okValue(attempt(() => readResultCache(settings.cacheDirs))) ?? []);

  // The directories of the iptables or nft that wrote the pods' rules.
  const writerDirs = distinct([
    ...records.flatMap(({ firewall }) => (firewall ? dirname(firewall.program) : [])),
    ...splitPath(platform.ownTools),
  ]);
  const path = distinct([
    ...splitPath(process.env.PATH),
    ...writerDirs,
    ...STANDARD_PATH,
    ...(platform.spareTools ?? []),
  ]);
  const programs = programsOn(
    looksAtNode ? await withWriterFirst(writerDirs, path, deadline) : path,
    deadline,
    stdio.onRun,
  );

  const hasWriterWithoutCni = (await Promise.all(WRITERS.map((writer) => writer.isConfigured?.()))).includes(true);
  const layout = locate({ ...sources, records, hasWriterWithoutCni });
  const { confDir, binDirs } = layout;
  if (looksAtNode)
    layout.multusLoadsDropIns = await multusLoadsDropIns(programs, readConfDir(confDir, layout).chains, binDirs);
  const cni = () => {
    const { chains, ...rest } = readConfDir(confDir, layout);
    return { confDir, binDirs, ...rest, chains: [...chains, ...cachedChains(cache(), chains)] };
  };

  const isDryRun = flags["dry-run"];
  const { dataDir } = settings;
  const store = isDryRun ? openReadOnlyStore(dataDir) : openStore(dataDir, openJournal(dataDir, command, stdio.err));
  const runRoot = sources.statuses.answered.find(({ cni }) => cni?.runRoot)?.cni?.runRoot;
  const base = {
    caller: "command",
    settings,
    store,
    programs,
    budget: budgetOf(),
    failures: new FailureLog(),
    isDryRun,
    cni,
    runRoot,
  } as const;
  return { ...base, dataplane: openDataplane(base), layout, flags, stdio };
}
