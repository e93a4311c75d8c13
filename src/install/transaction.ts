// `install` and `uninstall` run one at a time, and change all of their files or none.
//
// Pods can start after every step: the binary exists whenever an entry names it, and each file is replaced by rename.
// So if a run is killed, the next one only has to clean up.

import { closeSync } from "node:fs";
import { join } from "node:path";
import { chainFilesIn } from "../config/conf-dir.ts";
import { deadlineIn } from "../host/clock.ts";
import { Failure, hasCode, messageOf } from "../host/failure.ts";
import { openToAppend, realPathOf, removeIfPresent, temporariesOf } from "../host/files.ts";
import { withFlock } from "../host/flock.ts";
import { askRuntimesAgain } from "../runtimes/layout.ts";
import type { CommandEnv } from "../sweep/env.ts";
import { applyEdit, type Edit, revertEdit } from "./edits.ts";
import { type Confirmation, reload, reloadTriggerIn, triggerReload } from "./reload.ts";

const LOCK_PATIENCE_MS = 60_000;

/** Runs `action` under the install lock, after reverting a killed run's edits and deleting its temporary files. */
export function exclusively<Value>(env: CommandEnv, action: () => Promise<Value>): Promise<Value> {
  const { store, settings, layout } = env;
  const lock = join(settings.dataDir, "install/lock");
  closeSync(openToAppend(lock));
  return withFlock(lock, deadlineIn(LOCK_PATIENCE_MS), () => {
    const unfinished = store.rollback.read("current");
    if (unfinished && !unfinished.failure) {
      revert(env, unfinished.edits);
      store.rollback.remove("current");
    }
    const files = [
      reloadTriggerIn(layout.confDir),
      ...chainFilesIn(layout.confDir).map(realPathOf),
      ...layout.binDirs.map((dir) => join(dir, "ledger")),
    ];
    for (const temporary of files.flatMap(temporariesOf)) removeIfPresent(temporary);
    return action();
  });
}

/**
 * Makes the edits to the chains of `networks`, and has the runtimes load them. If that fails, it reverts them and
 * throws.
 */
export async function commit(env: CommandEnv, edits: Edit[], networks: string[]): Promise<Confirmation> {
  const before = await askRuntimesAgain(env);
  try {
    edits.forEach(applyEdit);
    const confirmation = await reload(env, before, networks);
    if (confirmation.state !== "broken") return confirmation;
    throw new Failure("rolled-back", `the change was taken back, since ${confirmation.reason}`);
  } catch (error) {
    revert(env, edits);
    const after = hasCode(error, "rolled-back") ? await reload(env, before) : undefined;
    throw after?.state === "broken"
      ? new Failure("rolled-back", `${messageOf(error)}; that did not help, so the cause lies elsewhere`)
      : error;
  }
}

function revert({ layout }: CommandEnv, edits: Edit[]): void {
  for (const edit of edits.toReversed()) revertEdit(edit);
  triggerReload(layout.confDir);
}
