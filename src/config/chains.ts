// The chains of plugins that really run on a node. Every command takes them from here.
//
// A chain is not a file. libcni appends NETWORK/*.conf to a conflist, Multus keeps chains inside its own entry, nerdctl
// keeps some in subdirectories, and Nomad's is compiled in, so that only the result cache shows it.

import { basename, join } from "node:path";
import type { CachedAttachment } from "../cni/attachment.ts";
import type { Conflist, PluginEntry } from "../cni/conflist.ts";
import { entryOf, parseConflist, pluginEntry } from "../cni/conflist.ts";
import type { JsonPath } from "../cni/multus.ts";
import { clusterNetworkOf, delegatesOf } from "../cni/multus.ts";
import { decode } from "../cni/schema.ts";
import { attempt } from "../host/attempt.ts";
import { namesIn, readText } from "../host/files.ts";

export interface DropIn {
  path: string;
  entry: PluginEntry;
}

export interface Chain extends Conflist {
  kind: "conflist" | "multus" | "nerdctl" | "cached";
  /** The file that holds it, and its place in there. A cached chain has no file. */
  path: string;
  at: JsonPath;
  /** Those in the file. `plugins` has the drop-ins behind them, unless the runtime is known not to load any. */
  inline: PluginEntry[];
  dropIns: DropIn[];
  /** Where its drop-ins go, if libcni would look for any. */
  dropInDir?: string;
  /** A Kubernetes runtime runs it for every new pod. */
  isActive: boolean;
}

export interface InvalidFile {
  path: string;
  why: string;
  /** The runtime would use it, and so can start no pod. */
  isActive: boolean;
  /** For a drop-in, the network whose whole chain it fails. */
  network?: string;
}

export interface ConfDir {
  chains: Chain[];
  invalid: InvalidFile[];
}

const pathsIn = (dir: string, pattern: RegExp) =>
  namesIn(dir)
    .filter((name) => pattern.test(name))
    .sort()
    .map((name) => join(dir, name));

/** In the order of their names. Kubernetes runtimes use the first. */
export const configPathsIn = (confDir: string): string[] => pathsIn(confDir, /\.(conflist|conf|json)$/);

const NERDCTL_FILE = /^nerdctl-.*\.conflist$/;
const DROP_IN_FILE = /\.conf$/;

const inSubdirectories = (confDir: string, pattern: RegExp) =>
  pathsIn(confDir, /./).flatMap((dir) => pathsIn(dir, pattern));

/** Every file whose change could change a chain. */
export const chainFilesIn = (confDir: string): string[] => [
  ...configPathsIn(confDir),
  ...inSubdirectories(confDir, NERDCTL_FILE),
  ...inSubdirectories(confDir, DROP_IN_FILE),
];

/** What is known of the programs that read a conf directory. */
export interface Readers {
  /** The runtime puts new pods on this network, and not on the first file's. */
  defaultNetwork?: string;
  /** Undefined if no runtime tells. */
  loadsDropIns?: boolean;
  multusLoadsDropIns?: boolean;
}

export function readConfDir(confDir: string, readers: Readers = {}): ConfDir {
  const { defaultNetwork, loadsDropIns = true, multusLoadsDropIns = false } = readers;
  const found: ConfDir = { chains: [], invalid: [] };
  const topLevel = configPathsIn(confDir);
  const files = [...topLevel, ...inSubdirectories(confDir, NERDCTL_FILE)].map((path) => ({
    path,
    parsed: attempt(() => parseConflist(readText(path))),
  }));
  // A file that cannot be parsed may be the one that the runtime waits for.
  const active = defaultNetwork
    ? (files.find(({ parsed }) => parsed.ok && parsed.value.name === defaultNetwork) ??
      files.find(({ parsed }) => !parsed.ok))
    : files.find(({ path }) => path === topLevel[0]);
  const delegate = active?.parsed.ok ? clusterNetworkOf(active.parsed.value) : undefined;
  const ofMultus = files.find(
    ({ path, parsed }) =>
      delegate && parsed.ok && (parsed.value.name === delegate || basename(path) === basename(delegate)),
  );

  for (const file of files) {
    const { path, parsed } = file;
    const isActive = file === active || file === ofMultus;
    if (!parsed.ok) {
      found.invalid.push({ path, why: parsed.why, isActive });
      continue;
    }
    const conflist = parsed.value;
    const kind = file === ofMultus ? "multus" : NERDCTL_FILE.test(basename(path)) ? "nerdctl" : "conflist";
    const takesDropIns = kind !== "nerdctl" && path.endsWith(".conflist") && !conflist.loadOnlyInlinedPlugins;
    const dropInDir = takesDropIns ? join(confDir, conflist.name) : undefined;
    const isLoaded = kind === "multus" ? multusLoadsDropIns : loadsDropIns;
    const dropIns = (dropInDir ? pathsIn(dropInDir, DROP_IN_FILE) : []).flatMap((dropIn) => {
      const entry = attempt(() => decode(pluginEntry, readText(dropIn)));
      if (entry.ok) return { path: dropIn, entry: entry.value };
      found.invalid.push({ path: dropIn, why: entry.why, isActive: isActive && isLoaded, network: conflist.name });
      return [];
    });
    const plugins = [...conflist.plugins, ...(isLoaded ? dropIns.map(({ entry }) => entry) : [])];
    found.chains.push(
      { ...chainOf(conflist, kind, path), plugins, dropIns, dropInDir, isActive },
      ...delegatesOf(conflist).map(({ at, conflist }) => ({ ...chainOf(conflist, "multus", path), at, isActive })),
    );
  }
  return found;
}

const chainOf = (conflist: Conflist, kind: Chain["kind"], path: string): Chain => ({
  ...conflist,
  ...{ kind, path, at: [], inline: conflist.plugins, dropIns: [], isActive: false },
});

/** For each network that has no file, the chain of its latest ADD. */
export function cachedChains(cache: CachedAttachment[], known: Chain[]): Chain[] {
  const latest = new Map(
    cache.toSorted((a, b) => a.writtenMs - b.writtenMs).map(({ network, conflist }) => [network, conflist]),
  );
  for (const { name } of known) latest.delete(name);
  return [...latest.values()].flatMap((conflist) => (conflist ? chainOf(conflist, "cached", "the result cache") : []));
}

/** The entry whose settings count. A drop-in's does so even where it is not loaded, since it is the operator's word. */
export const ledgerEntryOf = (chain: Chain): PluginEntry | undefined =>
  ledgerDropIns(chain)[0]?.entry ?? entryOf(chain, "ledger");

export const ledgerDropIns = ({ dropIns }: Chain): DropIn[] => dropIns.filter(({ entry }) => entry.type === "ledger");

/** The chains that run under this name. Of two plain files with one name, runtimes take the first. */
export function chainsNamed(chains: Chain[], network: string): Chain[] {
  const named = chains.filter(({ name }) => name === network);
  const firstPlain = named.find(({ kind }) => kind === "conflist");
  return named.filter((chain) => chain.kind !== "conflist" || chain === firstPlain);
}
