import { pluginTypesOf } from "../cni/ipam.ts";
import { attempt } from "../host/failure.ts";
import { realPathOf } from "../host/files.ts";
import type { CniConfig } from "./chains.ts";

/** What tells a CNI plugin's program from any other. */
export interface KnownPlugins {
  types: string[];
  binDirs: string[];
}

/** Those that write the rules which we remove, also where no chain that names them can be read. */
const RULE_WRITING_TYPES = ["portmap", "bridge", "ptp", "firewall"];

export function knownPlugins(cni: () => CniConfig): KnownPlugins {
  const read = attempt(cni);
  const { chains = [], binDirs = [] } = read.ok ? read.value : {};
  return { types: [...RULE_WRITING_TYPES, ...chains.flatMap(pluginTypesOf)], binDirs: binDirs.map(realPathOf) };
}
