import type { ConfigFile } from "../config/conf-dir.ts";
import type { Settings } from "../config/settings.ts";
import type { Programs } from "../host/programs.ts";
import type { Store } from "../store/store.ts";
import type { Dataplane } from "./dataplane.ts";

/** Where CNI lives on this node. */
export interface CniPaths {
  confDir: string;
  configFiles: ConfigFile[];
  binDirs: string[];
}

/** All that a plugin call or a command works with. */
export interface Env {
  caller: "plugin" | "command";
  settings: Settings;
  store: Store;
  dataplane: Dataplane;
  programs: Programs;
  /** Read afresh at each call: `watch` changes the conflist, and most plugin calls never need it. */
  cni(): CniPaths;
}
