// Where CNI lives on this node: by the operator's word, else the runtime's, else what ADDs recorded, else the platform's.

import { neighbourOf } from "../cni/conflist.ts";
import { findPlugin } from "../cni/plugins.ts";
import type { Settings } from "../cni/settings.ts";
import type { Chain } from "../config/chains.ts";
import { configPathsIn, type Readers } from "../config/conf-dir.ts";
import { type Platform, signOfOtherDirs } from "../config/platforms.ts";
import { distinct } from "../host/collections.ts";
import { realPathOf } from "../host/files.ts";
import { splitPath } from "../host/programs.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { describeRuntime } from "./runtime.ts";
import { askStatuses, type RuntimeStatus, type Statuses } from "./status.ts";

/** The directories that an operator gave, now or at the install. */
interface NamedDirs {
  confDir?: string;
  binDir?: string;
}

/** Each is a `CNI_PATH`. */
interface SearchPaths {
  /** Those with which the chain is known to run. */
  known: string[][];
  /** Those with which it may run too, the likeliest first. */
  possible: string[][];
}

export interface Layout extends Readers {
  /** Whose word the conf directory is. */
  source: string;
  confDir: string;
  named: NamedDirs;
  /** Every directory that may hold the plugins, the likeliest first. */
  binDirs: string[];
  /** The runtimes that may read this conf directory, as they were when the command began. */
  runtimes: Statuses;
  searchPathsOf(chain: Chain): SearchPaths;
  /** Why the directories that are only possible may all be wrong. */
  whyInDoubt(): string | undefined;
}

export const isSameDir = (a: string, b: string): boolean => realPathOf(a) === realPathOf(b);

/** Those of the runtimes that read this conf directory, or do not say which they read. */
const readersOf = (confDir: string, statuses: Statuses): Statuses => ({
  ...statuses,
  answered: statuses.answered.filter(({ cni }) => !cni || isSameDir(cni.confDir, confDir)),
});

const STATUS_MS = 3000;

/** As they are now, where `layout.runtimes` is as they were. */
export const askReaders = async (env: { settings: Settings; layout: Layout }): Promise<Statuses> =>
  readersOf(env.layout.confDir, await askStatuses(env.settings.runtimeEndpoints, STATUS_MS));

interface LayoutClues {
  named: NamedDirs;
  statuses: Statuses;
  /** Where the last install went. */
  installed?: { confDir: string; binDirs: string[] };
  /** The latest first. */
  records: AttachmentRecord[];
  platform: Platform;
  /** The host is set up for a port writer that does not use CNI. */
  hasWriterWithoutCni?: boolean;
}

export function locate(sources: LayoutClues): Layout {
  const { named, statuses, installed, records, platform } = sources;
  const { source, confDir } = chooseConfDir(sources);
  const runtimes = readersOf(confDir, statuses);
  const busy = runtimes.answered.filter(({ runsPods }) => runsPods);
  const deciding = busy.length > 0 ? busy : runtimes.answered;
  const toldBy = (some: RuntimeStatus[]) => some.flatMap(({ cni }) => (cni ? [cni.binDirs] : []));
  const recordedBy = (some: AttachmentRecord[]) =>
    distinct(some.flatMap(({ cniPath }) => cniPath || [])).map((path) => splitPath(path));
  const given = named.binDir ? [[named.binDir]] : [];
  const guessed = named.binDir ? [] : distinct([...(installed?.binDirs ?? []), ...platform.binDirs]);

  // Docker brings an idle containerd, which calls no plugin.
  const hasCniCaller =
    Boolean(platform.ownsRuntime || named.confDir) ||
    records.length + statuses.silent.length > 0 ||
    statuses.answered.some(({ runsPods, mayBeIncidental }) => runsPods || !mayBeIncidental);

  function searchPathsOf(chain: Chain): SearchPaths {
    const recorded = recordedBy(records.filter(({ network }) => network === chain.name));
    const offered = chain.isActive
      ? toldBy(runtimes.answered).filter((path) => findPlugin(path, neighbourOf(chain)))
      : [];
    // An idle containerd is believed only where nothing speaks for another caller.
    const isAlone =
      (runtimes.sockets === 1 || runtimes.answered.some(({ mayBeIncidental }) => !mayBeIncidental)) &&
      recorded.length === 0 &&
      chain.kind === "conflist" &&
      !/podman/.test(chain.path);
    const told = busy.length > 0 && chain.isActive ? toldBy(busy) : isAlone ? offered : [];
    const seen = told.length > 0 ? told : recorded;
    const isSeen = (path: string[]) => seen.flat().some((dir) => path.some((each) => isSameDir(each, dir)));
    const known = [...given.filter((path) => !isSeen(path)), ...seen];
    // Multus adds a directory of its own, and a second runtime has its own too.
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
    const untold = runtimes.answered.flatMap(({ whyUntold: why, ...status }) => (why ? { ...status, why } : []));
    const [mute] = [...runtimes.silent, ...untold];
    if (mute) return `${describeRuntime(mute)} does not say where it looks for plugins (${mute.why})`;
    return runtimes.answered.length === 0 ? signOfOtherDirs() : undefined;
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
    needsNoCni: !hasCniCaller && sources.hasWriterWithoutCni,
    binDirs: distinct([given, toldBy(busy), recordedBy(records), toldBy(runtimes.answered), [guessed]].flat(2)),
    loadsDropIns: deciding.length > 0 ? deciding.every(({ loadsDropIns }) => loadsDropIns) : undefined,
  };
}

export function chooseConfDir({ named, statuses, installed, platform }: Omit<LayoutClues, "records">): {
  source: string;
  confDir: string;
} {
  const told = (isWanted: (status: RuntimeStatus) => boolean) =>
    statuses.answered.flatMap((status) =>
      status.cni && isWanted(status) ? { source: status.runtime, confDir: status.cni.confDir } : [],
    );
  const guess = { source: platform.name, confDir: platform.confDir };
  const custom = (confDir: string) => (confDir === guess.confDir ? guess : { source: "custom paths", confDir });
  if (named.confDir) return custom(named.confDir);
  const candidates = [...(installed ? [custom(installed.confDir)] : []), ...told(() => true), guess];
  const chosen =
    told(({ runsPods }) => runsPods)[0] ?? candidates.find(({ confDir }) => configPathsIn(confDir).length > 0) ?? guess;
  return isSameDir(chosen.confDir, guess.confDir) ? guess : chosen;
}
