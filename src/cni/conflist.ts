import * as z from "zod/mini";
import { decode, name } from "./schema.ts";

export const pluginEntry = z.looseObject({ type: z.string() });
export type PluginEntry = z.output<typeof pluginEntry>;

export interface Conflist {
  name: string;
  cniVersion?: string;
  plugins: PluginEntry[];
  /** False for a lone plugin's file, to which nothing can be chained. */
  isList: boolean;
  loadOnlyInlinedPlugins?: boolean;
}

const file = z.looseObject({
  name: name(),
  cniVersion: z.optional(z.string()),
  plugins: z.optional(z.array(pluginEntry)),
});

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

/** The plugin beside which `ledger` is installed: portmap, or where the runtime maps the ports, the first. */
export const neighbourOf = (conflist: Conflist): string =>
  entryOf(conflist, "portmap")?.type ?? conflist.plugins[0]?.type ?? "portmap";
