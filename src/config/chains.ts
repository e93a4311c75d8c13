// The chains of plugins that really run on a node. Every command takes them from here.
//
// A chain is not a file. libcni appends NETWORK/*.conf to a conflist, Multus keeps chains inside its own entry, nerdctl
// keeps some in subdirectories, and Nomad's is compiled in, so that only the result cache shows it.

import * as z from "zod/mini";
import type { CachedAttachment } from "../cni/attachment.ts";
import {
  type Conflist,
  conflistSchema,
  entryOf,
  isMultus,
  type PluginEntry,
  savedEntrySchema,
} from "../cni/conflist.ts";
import { type Infer, maybeFlag, maybeText } from "../host/schema.ts";

const dropInSchema = () => z.object({ path: z.string(), entry: savedEntrySchema() });
type DropIn = Infer<typeof dropInSchema>;

export const chainSchema = () =>
  z.object({
    ...conflistSchema().shape,
    kind: z.enum(["conflist", "multus", "nerdctl", "cached"]),
    /** `path` is the file that holds the chain, and `at` the JSON path inside that file. A cached chain has no file. */
    path: z.string(),
    at: z.array(z.union([z.string(), z.int()])),
    /** The entries in the file itself. `plugins` also has the drop-ins, unless the runtime is known not to load any. */
    inline: z.array(savedEntrySchema()),
    dropIns: z.array(dropInSchema()),
    /** Where its drop-ins go, if libcni would look for any. */
    dropInDir: maybeText(),
    /** A Kubernetes runtime runs it for every new pod. */
    isActive: z.boolean(),
    /** That runtime writes the rules of hostPorts itself, so the chain needs no portmap. */
    runtimeMapsPorts: maybeFlag(),
  });
export type Chain = Infer<typeof chainSchema>;

const invalidFileSchema = () =>
  z.object({
    path: z.string(),
    why: z.string(),
    /** The runtime would use it, and so can start no pod. */
    isActive: z.boolean(),
    /** It is the active file, or could not be read, or names `ledger`. */
    mayHaveEntry: maybeFlag(),
    /** For a drop-in, the network whose whole chain it fails. */
    network: maybeText(),
  });
export const confDirSchema = () =>
  z.object({
    chains: z.array(chainSchema()),
    invalid: z.array(invalidFileSchema()),
    /** The host has only podman with netavark, so it needs no chain. */
    callsNoPlugin: maybeFlag(),
  });
export type ConfDir = Infer<typeof confDirSchema>;

/** The node's chains, and where their plugins are. */
export interface CniConfig extends ConfDir {
  confDir: string;
  binDirs: string[];
}

export const chainOf = (conflist: Conflist, kind: Chain["kind"], path: string): Chain => ({
  ...conflist,
  kind,
  path,
  at: [],
  inline: conflist.plugins,
  dropIns: [],
  isActive: false,
});

/** For each network that has no file, the chain of its latest ADD. */
export function cachedChains(cache: CachedAttachment[], known: Chain[]): Chain[] {
  const latest = new Map(
    cache.toSorted((a, b) => a.writtenMs - b.writtenMs).map(({ network, conflist }) => [network, conflist]),
  );
  for (const { name } of known) latest.delete(name);
  return [...latest.values()].flatMap((conflist) => (conflist ? chainOf(conflist, "cached", "the result cache") : []));
}

/**
 * The entry whose settings count. A drop-in wins even if it is not loaded, because it shows what the operator wants.
 */
export const ledgerEntryOf = (chain: Chain): PluginEntry | undefined =>
  ledgerDropIns(chain)[0]?.entry ?? entryOf(chain, "ledger");

/**
 * Whether the chain's pods get port rules and it can take a `ledger` entry. With Multus, the entry goes in the
 * delegate.
 */
export const wantsLedger = (chain: Chain): boolean =>
  entryOf(chain, "portmap") !== undefined ||
  (chain.runtimeMapsPorts === true && chain.isList && !chain.plugins.some(isMultus));

export const ledgerDropIns = ({ dropIns }: Chain): DropIn[] => dropIns.filter(({ entry }) => entry.type === "ledger");

/** The chains that run under this name. Of two plain files with one name, runtimes take the first. */
export function chainsNamed(chains: Chain[], network: string): Chain[] {
  const named = chains.filter(({ name }) => name === network);
  const firstPlain = named.find(({ kind }) => kind === "conflist");
  return named.filter((chain) => chain.kind !== "conflist" || chain === firstPlain);
}
