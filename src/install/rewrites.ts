// Some owners of a conflist put their own text back as soon as it changes. Each round of that fight reloads the runtime.

import { isDeepStrictEqual } from "node:util";
import { type Chain, chainsNamed, ledgerEntryOf } from "../config/chains.ts";
import { type Moment, secondsSince } from "../host/boot-stamp.ts";
import { Failure } from "../host/failure.ts";
import type { Installation } from "../store/notes.ts";
import type { InstallPlan } from "./plan.ts";

/** An entry that has stayed so long is no longer being fought over. */
const SETTLED_SECONDS = 60;
/** By the number of writes that did not last. One is no fight: flannel and Calico write the file whenever they start. */
const PAUSE_SECONDS = [0, 0, 10, 60, 600, 3600];

function entryOverwritten({ conflist, dropIn }: InstallPlan): Failure {
  const remedies = [
    ...(dropIn ? [] : ["put the entry in a drop-in, with --drop-in (containerd 2.1, CRI-O 1.33 or Multus 4.2.1)"]),
    "tell the owner to leave it (in Cilium's chart, cni.exclusive=false)",
    "do without an entry, and run ledger watch --sweep-only",
  ];
  const message = `the owner of ${dropIn ?? conflist} takes the entry back at once. Either ${remedies.join("; or ")}`;
  return new Failure("entry-overwritten", message);
}

export function requireInPlace(plan: InstallPlan, chains: Chain[]): void {
  const entries = chainsNamed(chains, plan.network).map(ledgerEntryOf);
  // A chain that cannot be read just now is being rewritten, too.
  if (!isDeepStrictEqual(entries[0], plan.entry)) throw entryOverwritten(plan);
}

/** What `watch` is to remember once it has carried out the plan. Throws while it should pause instead. */
export function countRewrite(
  plan: InstallPlan,
  known: Installation | undefined,
  now: Moment,
): Installation["rewrites"] {
  const last = known?.rewrites;
  const age = last ? secondsSince(last, now) : Number.POSITIVE_INFINITY;
  if (plan.edits.length === 0) return age < SETTLED_SECONDS ? last : undefined;
  // Another entry, or another place for it, is a new try.
  const isRepeat = isDeepStrictEqual(plan.entry, known?.entry) && (plan.dropIn !== undefined) === known?.dropIn;
  const count = isRepeat ? (last?.count ?? 0) : 0;
  if (age < (PAUSE_SECONDS[Math.min(count, PAUSE_SECONDS.length - 1)] ?? 0)) throw entryOverwritten(plan);
  return { ...now, count: count + 1 };
}
