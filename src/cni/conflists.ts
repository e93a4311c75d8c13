import { readFileSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod/mini";
import { isConfigName } from "../config/platforms.ts";
import { type Attempt, attempt } from "../host/attempt.ts";
import { namesIn } from "../host/files.ts";
import { decode, name } from "./schema.ts";

const entry = z.looseObject({ type: z.string() });
export type PluginEntry = z.output<typeof entry>;

export interface Conflist {
  name: string;
  cniVersion?: string;
  plugins: PluginEntry[];
  /** False for a lone plugin's file, to which nothing can be chained. */
  isList: boolean;
}

export interface ConfigFile {
  path: string;
  conflist: Attempt<Conflist>;
}

const file = z.looseObject({ name: name(), cniVersion: z.optional(z.string()), plugins: z.optional(z.array(entry)) });

export function parseConflist(text: string): Conflist {
  if (text.startsWith("\uFEFF")) throw new Error("it starts with a byte order mark, which runtimes refuse");
  const { plugins, ...rest } = decode(file, text);
  const lone = entry.safeParse(rest).data;
  const { name, cniVersion } = rest;
  return { name, cniVersion, plugins: plugins ?? (lone ? [lone] : []), isList: plugins !== undefined };
}

/** In the order of their names. Kubernetes runtimes use the first. */
export function readConfigFiles(confDir: string): ConfigFile[] {
  return namesIn(confDir)
    .filter(isConfigName)
    .sort()
    .map((name) => join(confDir, name))
    .map((path) => ({ path, conflist: attempt(() => parseConflist(readFileSync(path, "utf8"))) }));
}

export const conflistsOf = (files: ConfigFile[]): Conflist[] =>
  files.flatMap(({ conflist }) => (conflist.ok ? [conflist.value] : []));

export const entryOf = (conflist: Conflist | undefined, type: string): PluginEntry | undefined =>
  conflist?.plugins.find((plugin) => plugin.type === type);

export function isMisordered({ plugins }: Conflist): boolean {
  const ledger = plugins.findIndex(({ type }) => type === "ledger");
  return ledger !== -1 && ledger < plugins.findLastIndex(({ type }) => type === "portmap");
}

const capable = z.object({ capabilities: z.object({ portMappings: z.literal(true) }) });
export const getsPortMappings = (plugin: PluginEntry): boolean => capable.safeParse(plugin).success;
