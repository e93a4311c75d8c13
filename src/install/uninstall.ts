import { existsSync, lstatSync } from "node:fs";
import { findPlugin } from "../cni/plugins.ts";
import { ledgerEntryOf } from "../config/chains.ts";
import { chainFilesIn } from "../config/conf-dir.ts";
import { distinct } from "../host/collections.ts";
import { attempt } from "../host/failure.ts";
import { readIfPresent, realPathOf, removeIfPresent } from "../host/files.ts";
import { emptySpools } from "../store/spool.ts";
import { HEARTBEAT } from "../store/store.ts";
import type { CommandEnv } from "../sweep/env.ts";
import { UNINSTALLED } from "../sweep/policy.ts";
import { surveyNode } from "../sweep/survey.ts";
import { unread } from "../verdict/evidence.ts";
import { placeOwnBinary, withoutAliases } from "./binary.ts";
import { awaitStartingPods, findKeepers, replayingPods } from "./callers.ts";
import { type Edit, planEdits } from "./edits.ts";
import type { Entry } from "./entry.ts";
import { removeUnusedLibcs } from "./libc.ts";
import { removalsFrom } from "./plan.ts";
import type { Confirmation } from "./reload.ts";
import { commit, exclusively } from "./transaction.ts";

export interface Uninstalled {
  edits: Edit[];
  confirmation?: Confirmation;
  binaries: string[];
  /** Pods whose DEL may replay a chain that names `ledger`. */
  callers: string[];
  /** Why else a runtime may still call it. */
  obstacles: string[];
  /** With neither, the binaries go. */
  isComplete: boolean;
}

/** An entry for which `isOurs` is false stays, and so then does the binary. */
export async function uninstall(
  env: CommandEnv,
  dryRun: boolean,
  isOurs: (entry: Entry) => boolean = () => true,
): Promise<Uninstalled> {
  const { store, programs, settings } = env;
  const chainsWithOurs = () =>
    env.cni().chains.filter((chain) => {
      const entry = chain.kind !== "cached" && ledgerEntryOf(chain);
      return entry && isOurs(entry);
    });
  const planRemoval = () => planEdits(chainsWithOurs().flatMap(removalsFrom));
  // On a node that never had it, not even the lock is made.
  const isUntouched = !existsSync(settings.dataDir) && planRemoval().length + binariesOf(env).length === 0;
  if (dryRun || isUntouched) return takeStock(env, planRemoval());
  return exclusively(env, async () => {
    // A runtime may yet replay the entry, and a follow-up may be at work. After these three steps, neither changes a rule.
    store.last.remove(HEARTBEAT);
    // A full disk must not keep the entry in the chain.
    attempt(() => store.last.write(UNINSTALLED, env.dataplane.now()));
    emptySpools(settings.dataDir);
    const edits = planRemoval();
    // Also without edits, since a run that was killed may have made them and not had them loaded.
    const confirmation = await commit(env, edits, distinct(chainsWithOurs().map(({ name }) => name)));
    store.journal(edits.map(({ path }) => ({ event: "uninstall", reason: `took the entry out of ${path}` })));
    const isQuiet = edits.length === 0 || (await awaitStartingPods(env));

    const result = await takeStock(env, edits, confirmation, isQuiet);
    for (const path of result.binaries) {
      if (result.isComplete) {
        removeIfPresent(path);
        removeUnusedLibcs(path);
        store.journal([{ event: "uninstall", reason: `removed ${path}` }]);
      } else if (lstatSync(path).isSymbolicLink()) {
        // What it leads to may be about to go with its package.
        await placeOwnBinary(programs, path);
      }
    }
    if (result.isComplete) {
      for (const notes of [store.installation, store.rollback]) notes.remove("current");
      store.last.remove(UNINSTALLED);
    }
    return result;
  });
}

const binariesOf = ({ layout }: CommandEnv) =>
  withoutAliases(layout.binDirs.flatMap((dir) => findPlugin([dir], "ledger") ?? []));

async function takeStock(
  env: CommandEnv,
  edits: Edit[],
  confirmation?: Confirmation,
  isQuiet = true,
): Promise<Uninstalled> {
  const { chains, confDir } = env.cni();
  const binaries = binariesOf(env);
  const survey = await surveyNode(env, "withMasquerade");
  const edited = new Set(edits.map(({ path }) => realPathOf(path)));
  // Whatever we could not parse, or did not expect to hold an entry.
  const stillNamed = chainFilesIn(confDir).filter(
    (path) =>
      !(edited.has(realPathOf(path)) && !confirmation) && /"type"\s*:\s*"ledger"/.test(readIfPresent(path) ?? ""),
  );
  const obstacles = [
    ...stillNamed.map((path) => `${path} names ledger, and was not edited; take the entry out by hand`),
    ...[unread(survey.facts.evidence, "cache")].flatMap((failure) => failure?.reason ?? []),
    ...(confirmation?.state === "doubtful" ? [confirmation.reason] : []),
    ...(isQuiet ? [] : ["a pod is starting with the old chain"]),
    ...(await findKeepers(env, survey)).map((keeper) => `${keeper} will install it again; stop that first`),
  ];
  const callers = binaries.length > 0 ? replayingPods(survey, chains) : [];
  return { edits, confirmation, binaries, callers, obstacles, isComplete: callers.length + obstacles.length === 0 };
}
