import { join } from "node:path";
import { type Conflist, parseConflist } from "../cni/conflist.ts";
import { type Attempt, attempt } from "../host/attempt.ts";
import { namesIn, readText } from "../host/files.ts";
import { isConfigName } from "./platforms.ts";

export interface ConfigFile {
  path: string;
  conflist: Attempt<Conflist>;
}

/** In the order of their names. Kubernetes runtimes use the first. */
export const configPathsIn = (confDir: string): string[] =>
  namesIn(confDir)
    .filter(isConfigName)
    .sort()
    .map((name) => join(confDir, name));

export const readConfigFiles = (confDir: string): ConfigFile[] =>
  configPathsIn(confDir).map((path) => ({ path, conflist: attempt(() => parseConflist(readText(path))) }));

export const conflistsOf = (files: ConfigFile[]): Conflist[] =>
  files.flatMap(({ conflist }) => (conflist.ok ? [conflist.value] : []));
