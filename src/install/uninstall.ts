// Takes the entry out of every chain, and removes the binary once nothing can call it.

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
  /** Other reasons why a runtime may still call the plugin. */
  obstacles: string[];
  /** There are no callers and no obstacles, so the binaries can be removed. */
  isComplete: boolean;
}

/** An entry for which `isOurs` is false stays, and then the binary stays too. */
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
  // On a node where ledger was never installed, not even the lock file is created.
  const isUntouched = !existsSync(settings.dataDir) && planRemoval().length + binariesOf(env).length === 0;
  if (dryRun || isUntouched) return findRemainingCallers(env, planRemoval());
  return exclusively(env, async () => {
    // A runtime may still replay the entry, and a follow-up may be running. These three steps keep both from changing
    // rules.
    store.last.remove(HEARTBEAT);
    // A full disk must not keep the entry in the chain.
    attempt(() => store.last.write(UNINSTALLED, env.dataplane.now()));
    emptySpools(settings.dataDir);
    const edits = planRemoval();
    // Commit even without edits, because a killed run may have made them without having the runtime reload.
    const confirmation = await commit(env, edits, distinct(chainsWithOurs().map(({ name }) => name)));
    store.journal(edits.map(({ path }) => ({ event: "uninstall", reason: `took the entry out of ${path}` })));
    const haveAddsEnded = edits.length === 0 || (await awaitStartingPods(env));

    const result = await findRemainingCallers(env, edits, confirmation, haveAddsEnded);
    for (const path of result.binaries) {
      if (result.isComplete) {
        removeIfPresent(path);
        removeUnusedLibcs(path);
        store.journal([{ event: "uninstall", reason: `removed ${path}` }]);
      } else if (lstatSync(path).isSymbolicLink()) {
        // The link's target may be about to be removed with its package, so replace the link by a copy.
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

async function findRemainingCallers(
  env: CommandEnv,
  edits: Edit[],
  confirmation?: Confirmation,
  haveAddsEnded = true,
): Promise<Uninstalled> {
  const { chains, confDir } = env.cni();
  const binaries = binariesOf(env);
  const survey = await surveyNode(env, "withMasquerade");
  const edited = new Set(edits.map(({ path }) => realPathOf(path)));
  // Finds an entry in a file that could not be parsed, or that was not expected to have one.
  const stillNamed = chainFilesIn(confDir).filter(
    (path) =>
      !(edited.has(realPathOf(path)) && !confirmation) && /"type"\s*:\s*"ledger"/.test(readIfPresent(path) ?? ""),
  );
  const obstacles = [
    ...stillNamed.map((path) => `${path} names ledger, and was not edited; take the entry out by hand`),
    ...[unread(survey.facts.evidence, "cache")].flatMap((failure) => failure?.reason ?? []),
    ...(confirmation?.state === "doubtful" ? [confirmation.reason] : []),
    ...(haveAddsEnded ? [] : ["a pod is starting with the old chain"]),
    ...(await findKeepers(env, survey)).map((keeper) => `${keeper} will install it again; stop that first`),
  ];
  const callers = binaries.length > 0 ? replayingPods(survey, chains) : [];
  return { edits, confirmation, binaries, callers, obstacles, isComplete: callers.length + obstacles.length === 0 };
}
