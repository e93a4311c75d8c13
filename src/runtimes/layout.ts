// Finds the node's CNI conf and plugin directories. In order of priority, they come from the operator, the runtime, the
// records of earlier ADDs, and the platform's defaults.

import { neighbourOf } from "../cni/conflist.ts";
import { findPlugin } from "../cni/plugins.ts";
import type { Settings } from "../cni/settings.ts";
import type { Chain } from "../config/chains.ts";
import { configPathsIn, type Readers } from "../config/conf-dir.ts";
import { type Platform, whyOtherDirsLikely } from "../config/platforms.ts";
import { distinct } from "../host/collections.ts";
import { realPathOf } from "../host/files.ts";
import { splitPath } from "../host/programs.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { describeRuntime } from "./runtime.ts";
import { askStatuses, type RuntimeStatus, type Statuses } from "./status.ts";

const STATUS_TIMEOUT_MS = 3000;

/** The directories that an operator gave, on this command line or at the install. */
interface NamedDirs {
  confDir?: string;
  binDir?: string;
}

/** Each search path is the list of directories in one `CNI_PATH`. */
interface SearchPaths {
  /** The paths with which the chain is known to run. */
  known: string[][];
  /** Other paths with which it may run, the likeliest first. */
  possible: string[][];
}

export interface Layout extends Readers {
  /** Where `confDir` came from: the name of a runtime or a platform, or "custom paths". */
  source: string;
  confDir: string;
  named: NamedDirs;
  /** Every directory that may hold the plugins, the likeliest first. */
  binDirs: string[];
  /** The runtimes that may read this conf directory, as they were when the command began. */
  runtimes: Statuses;
  searchPathsOf(chain: Chain): SearchPaths;
  /** Why the `possible` search paths may all be wrong. */
  whyInDoubt(): string | undefined;
}

interface LayoutClues {
  named: NamedDirs;
  statuses: Statuses;
  /** The directories of the last install. */
  installed?: { confDir: string; binDirs: string[] };
  /** Newest first. */
  records: AttachmentRecord[];
  platform: Platform;
  /** The host is set up for a port writer that does not use CNI. */
  hasWriterWithoutCni?: boolean;
}

export const isSameDir = (a: string, b: string): boolean => realPathOf(a) === realPathOf(b);

/** Asks the runtimes again. `layout.runtimes` has their answers from the start of the command. */
export const askRuntimesAgain = async (env: { settings: Settings; layout: Layout }): Promise<Statuses> =>
  readersOf(env.layout.confDir, await askStatuses(env.settings.runtimeEndpoints, STATUS_TIMEOUT_MS));

export function locate(clues: LayoutClues): Layout {
  const { named, statuses, installed, records, platform } = clues;
  const { source, confDir } = chooseConfDir(clues);
  const runtimes = readersOf(confDir, statuses);
  const busy = runtimes.answered.filter(({ runsPods }) => runsPods);
  const deciding = busy.length > 0 ? busy : runtimes.answered;
  const pathsReportedBy = (answered: RuntimeStatus[]) => answered.flatMap(({ cni }) => (cni ? [cni.binDirs] : []));
  const pathsRecordedIn = (attachments: AttachmentRecord[]) =>
    distinct(attachments.flatMap(({ cniPath }) => cniPath || [])).map((path) => splitPath(path));
  const given = named.binDir ? [[named.binDir]] : [];
  const guessed = named.binDir ? [] : distinct([...(installed?.binDirs ?? []), ...platform.binDirs]);

  // Docker installs an idle containerd, which calls no plugin.
  const hasCniCaller =
    Boolean(platform.ownsRuntime || named.confDir) ||
    records.length + statuses.silent.length > 0 ||
    statuses.answered.some(({ runsPods, mayBeIncidental }) => runsPods || !mayBeIncidental);

  function searchPathsOf(chain: Chain): SearchPaths {
    const recorded = pathsRecordedIn(records.filter(({ network }) => network === chain.name));
    const offered = chain.isActive
      ? pathsReportedBy(runtimes.answered).filter((path) => findPlugin(path, neighbourOf(chain)))
      : [];
    // An idle runtime's directories count as known only if there is no sign of another caller of this chain.
    const isOnlyCaller =
      (runtimes.sockets === 1 || runtimes.answered.some(({ mayBeIncidental }) => !mayBeIncidental)) &&
      recorded.length === 0 &&
      chain.kind === "conflist" &&
      !/podman/.test(chain.path);
    const ofIdleRuntimes = isOnlyCaller ? offered : [];
    const reported = busy.length > 0 && chain.isActive ? pathsReportedBy(busy) : ofIdleRuntimes;
    const seen = reported.length > 0 ? reported : recorded;
    const isSeen = (path: string[]) => seen.flat().some((dir) => path.some((each) => isSameDir(each, dir)));
    const known = [...given.filter((path) => !isSeen(path)), ...seen];
    // Multus adds a plugin directory of its own, and a second runtime has its own directories too.
    const hasOtherCaller =
      chain.kind !== "conflist" || runtimes.silent.length > 0 || runtimes.answered.some(({ cni }) => !cni);
    const isInDoubt = recorded.length === 0 && (known.length === 0 || hasOtherCaller);
    return {
      known,
      possible: [
        ...recorded,
        ...(recorded.length > 0 ? [] : offered),
        ...(isInDoubt ? guessed.map((dir) => [dir]) : []),
      ],
    };
  }

  function whyInDoubt(): string | undefined {
    if (platform.ownsRuntime) return undefined;
    const withoutSetup = runtimes.answered.flatMap(({ whyUntold: why, ...status }) => (why ? { ...status, why } : []));
    const [unknown] = [...runtimes.silent, ...withoutSetup];
    if (unknown) return `${describeRuntime(unknown)} does not say where it looks for plugins (${unknown.why})`;
    return runtimes.answered.length === 0 ? whyOtherDirsLikely() : undefined;
  }

  return {
    source,
    confDir,
    named,
    runtimes,
    searchPathsOf,
    whyInDoubt,
    defaultNetwork: deciding.find(({ cni }) => cni?.defaultNetwork)?.cni?.defaultNetwork,
    mapsPorts: deciding.length > 0 ? deciding.some(({ cni }) => cni?.mapsPorts) : undefined,
    needsNoCni: !hasCniCaller && clues.hasWriterWithoutCni,
    binDirs: distinct(
      [given, pathsReportedBy(busy), pathsRecordedIn(records), pathsReportedBy(runtimes.answered), [guessed]].flat(2),
    ),
    loadsDropIns: deciding.length > 0 ? deciding.every(({ loadsDropIns }) => loadsDropIns) : undefined,
  };
}

/**
 * Prefers the operator's directory, then that of a runtime with pods, then the first candidate that has a config file.
 */
export function chooseConfDir({ named, statuses, installed, platform }: Omit<LayoutClues, "records">): {
  source: string;
  confDir: string;
} {
  const reportedBy = (isWanted: (status: RuntimeStatus) => boolean) =>
    statuses.answered.flatMap((status) =>
      status.cni && isWanted(status) ? { source: status.runtime, confDir: status.cni.confDir } : [],
    );
  const platformDefault = { source: platform.name, confDir: platform.confDir };
  const custom = (confDir: string) =>
    confDir === platformDefault.confDir ? platformDefault : { source: "custom paths", confDir };
  if (named.confDir) return custom(named.confDir);
  const candidates = [...(installed ? [custom(installed.confDir)] : []), ...reportedBy(() => true), platformDefault];
  const chosen =
    reportedBy(({ runsPods }) => runsPods)[0] ??
    candidates.find(({ confDir }) => configPathsIn(confDir).length > 0) ??
    platformDefault;
  return isSameDir(chosen.confDir, platformDefault.confDir) ? platformDefault : chosen;
}

/** Keeps the runtimes that read this conf directory, and those that do not say which directory they read. */
const readersOf = (confDir: string, statuses: Statuses): Statuses => ({
  ...statuses,
  answered: statuses.answered.filter(({ cni }) => !cni || isSameDir(cni.confDir, confDir)),
});
