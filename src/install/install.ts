import { dirname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { secondsSince } from "../host/boot-stamp.ts";
import { outdatedIn } from "../runtimes/status.ts";
import type { CommandEnv } from "../sweep/env.ts";
import { placeOwnBinary } from "./binary.ts";
import type { Edit } from "./edits.ts";
import type { InstallPlan, InstallRequest } from "./plan.ts";
import { planInstall } from "./plan.ts";
import type { Confirmation } from "./reload.ts";
import { prod } from "./reload.ts";
import { commit, exclusively, RolledBack } from "./transaction.ts";

/** Each try keeps pods from starting for a moment, so `watch` does not repeat one that was rolled back for so long. */
const RETRY_SECONDS = 3600;

export interface Installed extends InstallPlan {
  /** Undefined if the runtimes had nothing new to load. */
  confirmation?: Confirmation;
}

/** `isAutomatic` is for `watch`, which comes by again and again, and has a sweep to get on with. */
export function install(env: CommandEnv, request: InstallRequest, isAutomatic = false): Promise<Installed> {
  const { store, layout, programs } = env;
  return exclusively(env, async () => {
    const plan = await planInstall(env, request);
    const { network, entry, edits, binaries, copies } = plan;
    const journal = (reason: string) => store.journal([{ event: "install", network, reason }]);
    // The binary comes first, because a chain that names a plugin which does not run blocks every pod.
    for (const path of copies) {
      await placeOwnBinary(programs, path);
      journal(`copied the binary to ${path}`);
    }

    const isLoaded = layout.runtimes.answered.every((status) => outdatedIn(status, env.cni().chains).length === 0);
    if (!isLoaded && isAutomatic) prod(layout.confDir);
    const confirmation =
      edits.length > 0 || (!isLoaded && !isAutomatic) ? await commitNoted(env, edits, isAutomatic) : undefined;
    if (edits.length > 0) journal(`changed the entry in ${edits.map(({ path }) => path).join(", ")}`);

    const known = store.installation.read("current");
    const binDirs = binaries.map((path) => dirname(path));
    const note = {
      confDir: layout.confDir,
      binDir: binDirs[0] ?? "",
      binDirs,
      named: layout.named,
      entry,
      dropIn: plan.dropIn !== undefined,
    };
    if (!isDeepStrictEqual(JSON.parse(JSON.stringify({ ...known, ...note })), known))
      store.installation.write("current", note);
    return { ...plan, confirmation };
  });
}

/** The edits are noted until they are confirmed, so that the next run takes them back if this one is killed. */
async function commitNoted(env: CommandEnv, edits: Edit[], isAutomatic: boolean): Promise<Confirmation> {
  const { rollback } = env.store;
  const [last, now] = [rollback.read("current"), env.dataplane.now()];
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
    const confirmation = await commit(env, edits);
    rollback.remove("current");
    return confirmation;
  } catch (error) {
    if (error instanceof RolledBack) rollback.write("current", { ...now, edits, failure: error.message });
    throw error;
  }
}
