// Parses a network configuration, and finds the entries of portmap, `ledger` and Multus in it.

import * as z from "zod/mini";
import { attempt } from "../host/failure.ts";
import { decode, type Infer, maybeFlag, maybeText, nullableList, nullableText } from "../host/schema.ts";
import { nameSchema } from "./names.ts";
import { DEFAULT_SETTINGS } from "./settings.ts";

export const pluginEntry = z.lazy(() => z.looseObject({ type: z.string() }));
export type PluginEntry = z.output<typeof pluginEntry>;

export const conflistSchema = () =>
  z.object({
    name: z.string(),
    cniVersion: maybeText(),
    plugins: z.array(savedEntrySchema()),
    /** False for a lone plugin's file, to which nothing can be chained. */
    isList: z.boolean(),
    loadOnlyInlinedPlugins: maybeFlag(),
  });
export type Conflist = Infer<typeof conflistSchema>;

const file = z.lazy(() =>
  z.looseObject({ name: nameSchema(), cniVersion: maybeText(), plugins: z.optional(z.array(pluginEntry)) }),
);

export function parseConflist(text: string): Conflist {
  if (text.startsWith("\uFEFF")) throw new Error("it starts with a byte order mark, which runtimes refuse");
  const { plugins, ...rest } = decode(file, text);
  const lone = pluginEntry.safeParse(rest).data;
  const { name, cniVersion } = rest;
  return {
    name,
    cniVersion,
    plugins: plugins ?? (lone ? [lone] : []),
    isList: plugins !== undefined,
    loadOnlyInlinedPlugins: /^true$/i.test(String(rest.loadOnlyInlinedPlugins)),
  };
}

export const entryOf = (conflist: Conflist | undefined, type: string): PluginEntry | undefined =>
  conflist?.plugins.find((plugin) => plugin.type === type);

export function isMisordered({ plugins }: Conflist): boolean {
  const ledger = plugins.findIndex(({ type }) => type === "ledger");
  return ledger !== -1 && ledger < plugins.findLastIndex(({ type }) => type === "portmap");
}

const capable = z.object({ capabilities: z.object({ portMappings: z.literal(true) }) });

export const takesPorts = (plugin?: PluginEntry): boolean => capable.safeParse(plugin).success;

/** A runtime gives portmap the pod's ports only if its entry has the capability. */
export const servesHostPorts = (conflist?: Conflist): boolean => takesPorts(entryOf(conflist, "portmap"));

/** The plugin next to which `ledger` is installed: portmap, or the first plugin if the chain has no portmap. */
export const neighbourOf = (conflist: Conflist): string =>
  entryOf(conflist, "portmap")?.type ?? conflist.plugins[0]?.type ?? "portmap";

/**
 * Multus runs the cluster's real chain itself. The thin plugin holds a copy of it, and the thick one names its file.
 */
export const isMultus = ({ type }: PluginEntry): boolean => /^multus(-shim|-cni)?$/.test(type);

/** From the top of a file, the keys and indexes that lead to a value. */
export type JsonPath = (string | number)[];

const multus = z.lazy(() => z.object({ delegates: nullableList(z.unknown()), clusterNetwork: nullableText() }));

/**
 * The chains inside Multus's entry. One that cannot be parsed is skipped, because Multus accepts a delegate without a
 * name, which libcni would refuse.
 */
export function delegatesOf({
  plugins,
  isList,
}: Pick<Conflist, "plugins" | "isList">): { at: JsonPath; conflist: Conflist }[] {
  return plugins.flatMap((plugin, index) =>
    ((isMultus(plugin) && multus.safeParse(plugin).data?.delegates) || []).flatMap((delegate, place) => {
      const conflist = attempt(() => parseConflist(JSON.stringify(delegate)));
      const at = [...(isList ? ["plugins", index] : []), "delegates", place];
      return conflist.ok ? { at, conflist: conflist.value } : [];
    }),
  );
}

/** A network's name, or its file's path as Multus's own container sees it. */
export const clusterNetworkOf = ({ plugins }: Conflist): string | undefined =>
  multus.safeParse(plugins.find(isMultus)).data?.clusterNetwork ?? undefined;

/** Every `ledger` entry that running these plugins would call. */
export const ledgerEntriesIn = (plugins: PluginEntry[]): PluginEntry[] =>
  [plugins, ...delegatesOf({ plugins, isList: true }).map(({ conflist }) => conflist.plugins)]
    .flat()
    .filter(({ type }) => type === "ledger");

export const savedEntrySchema = () =>
  z.codec(pluginEntry, pluginEntry, { decode: (entry) => entry, encode: withoutSecrets });

/** An entry may hold a token or a password under any key, so a snapshot keeps only the values that the checks read. */
function withoutSecrets(entry: PluginEntry): PluginEntry {
  const { type } = entry;
  const capabilities = Object.entries(z.record(z.string(), z.unknown()).safeParse(entry.capabilities).data ?? {});
  const kept: PluginEntry = {
    type,
    capabilities: Object.fromEntries(capabilities.map(([name, is]) => [name, is === true])),
  };
  if (type === "portmap" && entry.backend === "nftables") kept.backend = entry.backend;
  if (isMultus(entry))
    kept.delegates = delegatesOf({ plugins: [entry], isList: true }).map(({ conflist }) =>
      z.encode(conflistSchema(), conflist),
    );
  // Keep the values of `ledger`'s own settings. Of a misspelt key, the finding needs only the name.
  const own = Object.entries(type === "ledger" ? entry : {}).map(([key, value]) => [
    key,
    Object.hasOwn(DEFAULT_SETTINGS, key) ? value : null,
  ]);
  return { ...Object.fromEntries(own), ...kept };
}
