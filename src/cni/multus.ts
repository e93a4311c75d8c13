// Multus runs the cluster's real chain itself. The thin plugin holds a copy of it, and the thick one names its file.

import * as z from "zod/mini";
import { attempt } from "../host/failure.ts";
import { type Conflist, type PluginEntry, parseConflist } from "./conflist.ts";

export const isMultus = ({ type }: PluginEntry): boolean => /^multus(-shim|-cni)?$/.test(type);

/** From the top of a file, the keys and indexes that lead to a value. */
export type JsonPath = (string | number)[];

const multus = z.lazy(() =>
  z.object({ delegates: z.nullish(z.array(z.unknown())), clusterNetwork: z.nullish(z.string()) }),
);

/** Multus takes a delegate without a name, which libcni would not, so one that is not understood is passed over. */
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

/** Every entry of ours that running these plugins would call. */
export const ledgerEntriesIn = (plugins: PluginEntry[]): PluginEntry[] =>
  [plugins, ...delegatesOf({ plugins, isList: true }).map(({ conflist }) => conflist.plugins)]
    .flat()
    .filter(({ type }) => type === "ledger");
