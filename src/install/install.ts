import { dirname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { Mode } from "../cni/settings.ts";
import type { ConfDir } from "../config/chains.ts";
import { secondsSince } from "../host/boot-stamp.ts";
import { hasCode, messageOf } from "../host/failure.ts";
import { outdatedIn } from "../runtimes/status.ts";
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

/** Each try keeps pods from starting for a moment, so `watch` does not repeat one that was rolled back for so long. */
const RETRY_SECONDS = 3600;

export interface Installed extends InstallPlan {
  /** Undefined if the runtimes had nothing new to load. */
  confirmation?: Confirmation;
}

/** `isAutomatic` is for `watch`, which comes by again and again, and has a sweep to get on with. */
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

    const known = store.installation.read("current");
    const rewrites = isAutomatic ? countRewrite(plan, known, dataplane.now()) : undefined;
    const isLoaded = layout.runtimes.answered.every((status) => outdatedIn(status, env.cni().chains).length === 0);
    if (!isLoaded && isAutomatic) triggerReload(layout.confDir);
    const needsCommit = edits.length > 0 || (!isLoaded && !isAutomatic);
    const confirmation = needsCommit ? await commitNoted(env, plan, isAutomatic) : undefined;

    const note = { ...noteOn(plan, request, known), confDir: layout.confDir, named: layout.named, rewrites };
    if (!isDeepStrictEqual(JSON.parse(JSON.stringify({ ...known, ...note })), known))
      store.installation.write("current", note);
    store.last.remove(UNINSTALLED);
    if (edits.length > 0) {
      requireInPlace(plan, env.cni().chains);
      journal(`changed the entry in ${edits.map(({ path }) => path).join(", ")}`);
    }
    return { ...plan, confirmation };
  });
}

/** One entry that is lost may only have met its owner's start, so it takes two to blame the owner. */
export const installByHand = (env: CommandEnv, request: InstallRequest): Promise<Installed> =>
  install(env, request).catch((error: unknown) =>
    hasCode(error, "entry-overwritten") ? install(env, request) : Promise.reject(error),
  );

export const isDaemonSetEntry = (entry: Entry | undefined, note?: Installation): boolean =>
  entry?.requireWatch === true || isEarlierDaemonSetEntry(entry, note);

function noteOn({ binaries, entry, found, dropIn }: InstallPlan, request: InstallRequest, known?: Installation) {
  const binDirs = binaries.map((path) => dirname(path));
  const byDaemonSet = entry.requireWatch === true;
  const inherited = found?.requireWatch ? known?.inherited : isDaemonSetEntry(found, known) ? undefined : found;
  const givenKeys = request.byDaemonSet && request.upgrades ? Object.keys(request.keys) : known?.givenKeys;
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

/** The edits are noted until they are confirmed, so that the next run takes them back if this one is killed. */
async function commitNoted(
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

// The mode of a host that has no conflist to hold one, as under netavark or Nomad. It counts for every network.

export const hasNoConflist = ({ chains, invalid, callsNoPlugin }: ConfDir): boolean =>
  callsNoPlugin === true || (invalid.length === 0 && chains.every(({ kind }) => kind === "cached"));

export function storeHostMode({ store }: Env, mode: Mode): void {
  store.journal([{ event: "install", reason: `stored ${mode} mode for this host` }]);
  store.hostMode.write("current", { mode });
}
