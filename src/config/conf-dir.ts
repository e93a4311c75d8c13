// Reads the chains in a conf directory, as its runtime would.

import { basename, join } from "node:path";
import { clusterNetworkOf, delegatesOf, parseConflist, pluginEntry } from "../cni/conflist.ts";
import { attempt } from "../host/failure.ts";
import { namesIn, readText } from "../host/files.ts";
import { decode } from "../host/schema.ts";
import { type ConfDir, chainOf } from "./chains.ts";

const pathsIn = (dir: string, pattern: RegExp) =>
  namesIn(dir)
    .filter((name) => pattern.test(name))
    .sort()
    .map((name) => join(dir, name));

/** The configuration files, sorted by name. Kubernetes runtimes use the first. */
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
  /** Whether the runtime loads drop-ins. Undefined if no runtime reports that. */
  loadsDropIns?: boolean;
  multusLoadsDropIns?: boolean;
  /** Whether the runtime writes hostPort rules itself. Undefined if no runtime reports that. */
  mapsPorts?: boolean;
  /** No runtime on this host calls a CNI plugin. */
  needsNoCni?: boolean;
}

export function readConfDir(confDir: string, readers: Readers = {}): ConfDir {
  const { defaultNetwork, loadsDropIns = true, multusLoadsDropIns = false, mapsPorts, needsNoCni } = readers;
  const found: ConfDir = { chains: [], invalid: [] };
  const topLevel = configPathsIn(confDir);
  const files = [...topLevel, ...inSubdirectories(confDir, NERDCTL_FILE)].map((path) => ({
    path,
    parsed: attempt(() => parseConflist(readText(path))),
  }));
  // podman's package installs a conflist even if podman uses netavark.
  const first = topLevel.find((path) => !needsNoCni || !basename(path).includes("podman"));
  if (needsNoCni && !first) found.callsNoPlugin = true;
  // A file that cannot be parsed may be the one that the runtime waits for.
  const active = defaultNetwork
    ? (files.find(({ parsed }) => parsed.ok && parsed.value.name === defaultNetwork) ??
      files.find(({ parsed }) => !parsed.ok))
    : files.find(({ path }) => path === first);
  const delegate = active?.parsed.ok ? clusterNetworkOf(active.parsed.value) : undefined;
  const multusDelegate = files.find(
    ({ path, parsed }) =>
      delegate && parsed.ok && (parsed.value.name === delegate || basename(path) === basename(delegate)),
  );

  for (const file of files) {
    const { path, parsed } = file;
    const isActive = file === active || file === multusDelegate;
    if (!parsed.ok) {
      const text = attempt(() => readText(path));
      const mayHaveEntry = isActive || !text.ok || text.value.includes("ledger");
      found.invalid.push({ path, why: parsed.error.message, isActive, mayHaveEntry });
      continue;
    }
    const conflist = parsed.value;
    const kindByName = NERDCTL_FILE.test(basename(path)) ? "nerdctl" : "conflist";
    const kind = file === multusDelegate ? "multus" : kindByName;
    const takesDropIns = kind !== "nerdctl" && path.endsWith(".conflist") && !conflist.loadOnlyInlinedPlugins;
    const dropInDir = takesDropIns ? join(confDir, conflist.name) : undefined;
    const isLoaded = kind === "multus" ? multusLoadsDropIns : loadsDropIns;
    const dropIns = (dropInDir ? pathsIn(dropInDir, DROP_IN_FILE) : []).flatMap((dropIn) => {
      const entry = attempt(() => decode(pluginEntry, readText(dropIn)));
      if (entry.ok) return { path: dropIn, entry: entry.value };
      found.invalid.push({
        path: dropIn,
        why: entry.error.message,
        isActive: isActive && isLoaded,
        network: conflist.name,
      });
      return [];
    });
    const plugins = [...conflist.plugins, ...(isLoaded ? dropIns.map(({ entry }) => entry) : [])];
    // While CRI-O is down and cannot be asked, a `ledger` entry in its default network shows that CRI-O is the runtime.
    const isCrioNetwork = conflist.name === "crio" && plugins.some(({ type }) => type === "ledger");
    const use = { isActive, runtimeMapsPorts: (isActive && (mapsPorts ?? isCrioNetwork)) || undefined };
    found.chains.push(
      { ...chainOf(conflist, kind, path), plugins, dropIns, dropInDir, ...use },
      ...delegatesOf(conflist).map(({ at, conflist }) => ({ ...chainOf(conflist, "multus", path), at, ...use })),
    );
  }
  return found;
}
