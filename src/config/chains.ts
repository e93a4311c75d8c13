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

export function readConfDir(confDir: string, loadsDropIns = true): ConfDir {
  const found: ConfDir = { chains: [], invalid: [] };
  const read = <Value>(file: Omit<InvalidFile, "why">, parse: (text: string) => Value) => {
    const parsed = attempt(() => parse(readText(file.path)));
    if (!parsed.ok) found.invalid.push({ ...file, why: parsed.why });
    return parsed.ok ? parsed.value : undefined;
  };
  const topLevel = configPathsIn(confDir);

  for (const path of [...topLevel, ...inSubdirectories(confDir, NERDCTL_FILE)]) {
    const isActive = path === topLevel[0];
    const conflist = read({ path, isActive }, parseConflist);
    if (!conflist) continue;
    const kind = NERDCTL_FILE.test(basename(path)) ? "nerdctl" : "conflist";
    const takesDropIns = kind === "conflist" && path.endsWith(".conflist") && !conflist.loadOnlyInlinedPlugins;
    const dropInDir = takesDropIns ? join(confDir, conflist.name) : undefined;
    const dropIns = (dropInDir ? pathsIn(dropInDir, DROP_IN_FILE) : []).flatMap((file) => {
      const entry = read({ path: file, isActive: isActive && loadsDropIns, network: conflist.name }, (text) =>
        decode(pluginEntry, text),
      );
      return entry ? { path: file, entry } : [];
    });
    const plugins = [...conflist.plugins, ...(loadsDropIns ? dropIns.map(({ entry }) => entry) : [])];
    found.chains.push(
      { ...chainOf(conflist, kind, path), plugins, dropIns, dropInDir, isActive },
      ...delegatesOf(conflist).map(({ at, conflist }) => ({ ...chainOf(conflist, "multus", path), at, isActive })),
    );
  }

  const delegate = found.chains[0]?.isActive && clusterNetworkOf(found.chains[0]);
  const named =
    delegate && found.chains.find(({ name, path }) => name === delegate || basename(path) === basename(delegate));
  // Multus reads that file by itself, without the drop-ins.
  if (named) Object.assign(named, { kind: "multus", isActive: true, plugins: named.inline, dropInDir: undefined });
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
