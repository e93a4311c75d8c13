import { readFileSync } from "node:fs";
import { join } from "node:path";
import { type Conflist, parseConflist } from "../cni/conflist.ts";
import { type Attempt, attempt } from "../host/attempt.ts";
import { namesIn } from "../host/files.ts";
import { isConfigName } from "./platforms.ts";

export interface ConfigFile {
  path: string;
  conflist: Attempt<Conflist>;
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
