// Some programs that own a conflist restore their text as soon as it changes. Each rewrite makes the runtime reload, so
// `watch` backs off.

import { isDeepStrictEqual } from "node:util";
import { type Chain, chainsNamed, ledgerEntryOf } from "../config/chains.ts";
import { type Moment, secondsSince } from "../host/boot-stamp.ts";
import { Failure } from "../host/failure.ts";
import type { Installation } from "../store/notes.ts";
import type { InstallPlan } from "./plan.ts";

/** Once an entry has stayed this long, the count of rewrites starts again. */
const SETTLED_SECONDS = 60;
/**
 * Indexed by the number of writes that did not last. One causes no pause, because flannel and Calico write the file
 * whenever they start.
 */
const PAUSE_SECONDS = [0, 0, 10, 60, 600, 3600];

export function requireInPlace(plan: InstallPlan, chains: Chain[]): void {
  const entries = chainsNamed(chains, plan.network).map(ledgerEntryOf);
  // A chain that cannot be read at this moment counts as overwritten, because its owner is writing it.
  if (!isDeepStrictEqual(entries[0], plan.entry)) throw entryOverwritten(plan);
}

/** The count to store once the plan has been carried out. Throws while `watch` should back off instead. */
export function countRewrite(
  plan: InstallPlan,
  installation: Installation | undefined,
  now: Moment,
): Installation["rewrites"] {
  const last = installation?.rewrites;
  const age = last ? secondsSince(last, now) : Number.POSITIVE_INFINITY;
  if (plan.edits.length === 0) return age < SETTLED_SECONDS ? last : undefined;
  // A different entry, or a different place for it, starts a new count.
  const isRepeat =
    isDeepStrictEqual(plan.entry, installation?.entry) && (plan.dropIn !== undefined) === installation?.dropIn;
  const count = isRepeat ? (last?.count ?? 0) : 0;
  if (age < (PAUSE_SECONDS[Math.min(count, PAUSE_SECONDS.length - 1)] ?? 0)) throw entryOverwritten(plan);
  return { ...now, count: count + 1 };
}

function entryOverwritten({ conflist, dropIn }: InstallPlan): Failure {
  const remedies = [
    ...(dropIn ? [] : ["put the entry in a drop-in, with --drop-in (containerd 2.1, CRI-O 1.33 or Multus 4.2.1)"]),
    "tell the owner to leave it (in Cilium's chart, cni.exclusive=false)",
    "do without an entry, and run ledger watch --sweep-only",
  ];
  const message = `the owner of ${dropIn ?? conflist} takes the entry back at once. Either ${remedies.join("; or ")}`;
  return new Failure("entry-overwritten", message);
}
