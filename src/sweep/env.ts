import type { ConfDir } from "../config/chains.ts";
import type { Settings } from "../config/settings.ts";
import type { Programs } from "../host/programs.ts";
import type { Layout } from "../runtimes/layout.ts";
import type { Store } from "../store/store.ts";
import type { Budget } from "./budget.ts";
import type { Dataplane } from "./dataplane.ts";

/** The node's chains, and where their plugins are. */
export interface CniConfig extends ConfDir {
  confDir: string;
  binDirs: string[];
}

/** All that a plugin call or a command works with. */
export interface Env {
  caller: "plugin" | "command";
  settings: Settings;
  store: Store;
  dataplane: Dataplane;
  programs: Programs;
  budget: Budget;
  /** Read afresh at each call: `watch` changes the conflist, and most plugin calls never need it. */
  cni(): CniConfig;
}

/** A command also asks the runtimes where CNI lives, which a plugin call must not. */
export interface CommandEnv extends Env {
  layout: Layout;
}
