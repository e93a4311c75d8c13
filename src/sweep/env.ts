import type { Layout } from "../runtimes/layout.ts";
import type { BaseEnv, Dataplane } from "./dataplane.ts";

/** All that a plugin call or a command works with. */
export interface Env extends BaseEnv {
  dataplane: Dataplane;
}

/** A command also asks the runtimes where CNI lives, which a plugin call must not. */
export interface CommandEnv extends Env {
  layout: Layout;
}
