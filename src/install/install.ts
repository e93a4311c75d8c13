// Carries out an install: copies the binary, edits the chain, and stores a note of what was installed.

import { dirname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { Mode } from "../cni/settings.ts";
import type { ConfDir } from "../config/chains.ts";
import { secondsSince } from "../host/boot-stamp.ts";
import { hasCode, messageOf } from "../host/failure.ts";
import { outdatedNetworks } from "../runtimes/status.ts";
import type { Installation } from "../store/notes.ts";
import { isEarlierDaemonSetEntry } from "../store/upgrade.ts";
import type { CommandEnv, Env } from "../sweep/env.ts";
import { UNINSTALLED } from "../sweep/policy.ts";
import { placeOwnBinary } from "./binary.ts";
import type { Edit } from "./edits.ts";
import type { Entry } from "./entry.ts";
import { type InstallPlan, type InstallRequest, planInstall } from "./plan.ts";
import { type Confirmation, triggerReload } from "./reload.ts";
import { countRewrite, requireInPlace } from "./rewrites.ts";
import { commit, exclusively } from "./transaction.ts";

/** How long `watch` waits before it repeats an edit that was rolled back. Each try briefly keeps pods from starting. */
const RETRY_SECONDS = 3600;

export interface Installed extends InstallPlan {
  /** Undefined if the runtimes had nothing new to load. */
  confirmation?: Confirmation;
}

/**
 * `isAutomatic` is for `watch`. It backs off from edits that did not last, and waits for a reload only after an edit.
 */
export function install(env: CommandEnv, request: InstallRequest, isAutomatic = false): Promise<Installed> {
  const { store, layout, programs, dataplane } = env;
  return exclusively(env, async () => {
    const plan = await planInstall(env, request);
    const { network, edits, copies } = plan;
    const journal = (reason: string) => store.journal([{ event: "install", network, reason }]);
    // The binary comes first, because a chain that names a plugin which does not run blocks every pod.
    for (const path of copies) {
      await placeOwnBinary(programs, path);
      journal(`copied the binary to ${path}`);
    }

    const lastNote = store.installation.read("current");
    const rewrites = isAutomatic ? countRewrite(plan, lastNote, dataplane.now()) : undefined;
    const isLoaded = layout.runtimes.answered.every(
      (status) => outdatedNetworks(status, env.cni().chains).length === 0,
    );
    if (!isLoaded && isAutomatic) triggerReload(layout.confDir);
    const needsCommit = edits.length > 0 || (!isLoaded && !isAutomatic);
    const confirmation = needsCommit ? await commitWithRollbackNote(env, plan, isAutomatic) : undefined;

    const note = { ...noteOn(plan, request, lastNote), confDir: layout.confDir, named: layout.named, rewrites };
    if (!isDeepStrictEqual(JSON.parse(JSON.stringify({ ...lastNote, ...note })), lastNote))
      store.installation.write("current", note);
    store.last.remove(UNINSTALLED);
    if (edits.length > 0) {
      requireInPlace(plan, env.cni().chains);
      journal(`changed the entry in ${edits.map(({ path }) => path).join(", ")}`);
    }
    return { ...plan, confirmation };
  });
}

/** Tries twice, because the conflist's owner may have overwritten the first entry only because it was just starting. */
export const installWithRetry = (env: CommandEnv, request: InstallRequest): Promise<Installed> =>
  install(env, request).catch((error: unknown) =>
    hasCode(error, "entry-overwritten") ? install(env, request) : Promise.reject(error),
  );

export const isDaemonSetEntry = (entry: Entry | undefined, note?: Installation): boolean =>
  entry?.requireWatch === true || isEarlierDaemonSetEntry(entry, note);

export const hasNoConflist = ({ chains, invalid, callsNoPlugin }: ConfDir): boolean =>
  callsNoPlugin === true || (invalid.length === 0 && chains.every(({ kind }) => kind === "cached"));

/** For a host that has no conflist to hold a mode, as under netavark or Nomad. The mode applies to every network. */
export function storeHostMode({ store }: Env, mode: Mode): void {
  store.journal([{ event: "install", reason: `stored ${mode} mode for this host` }]);
  store.hostMode.write("current", { mode });
}

function noteOn({ binaries, entry, found, dropIn }: InstallPlan, request: InstallRequest, lastNote?: Installation) {
  const binDirs = binaries.map((path) => dirname(path));
  const byDaemonSet = entry.requireWatch === true;
  // The entry that was there before the DaemonSet's, and that is restored when the DaemonSet leaves.
  const foreignEntry = isDaemonSetEntry(found, lastNote) ? undefined : found;
  const inherited = found?.requireWatch ? lastNote?.inherited : foreignEntry;
  const givenKeys = request.byDaemonSet && request.upgrades ? Object.keys(request.keys) : lastNote?.givenKeys;
  return {
    binDir: binDirs[0] ?? "",
    binDirs,
    entry,
    dropIn: dropIn !== undefined,
    byDaemonSet,
    inherited: byDaemonSet ? inherited : undefined,
    givenKeys: byDaemonSet ? givenKeys : undefined,
  };
}

/** The edits are stored until they are confirmed, so that the next run reverts them if this one is killed. */
async function commitWithRollbackNote(
  env: CommandEnv,
  { edits, network }: InstallPlan,
  isAutomatic: boolean,
): Promise<Confirmation> {
  const { rollback } = env.store;
  const last = rollback.read("current");
  const now = env.dataplane.now();
  const textsOf = (some: Edit[]) => some.map(({ path, after }) => [path, after]);
  if (
    isAutomatic &&
    last?.failure &&
    isDeepStrictEqual(textsOf(last.edits), textsOf(edits)) &&
    secondsSince(last, now) < RETRY_SECONDS
  )
    throw new Error(last.failure);

  rollback.write("current", { ...now, edits });
  try {
    const confirmation = await commit(env, edits, [network]);
    rollback.remove("current");
    return confirmation;
  } catch (error) {
    if (hasCode(error, "rolled-back")) rollback.write("current", { ...now, edits, failure: messageOf(error) });
    throw error;
  }
}
