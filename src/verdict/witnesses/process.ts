import type { Facts } from "../facts.ts";
import type { OwnerState } from "../interfaces.ts";
import type { Owner } from "../owners.ts";
import { because, type Testimony, witnessNamed } from "../reason.ts";

const { alive, unknown } = witnessNamed("process");

export function askProcess({ owner, isDetached }: OwnerState, facts: Facts): Testimony | undefined {
  // A pause process outlives the interface that a DEL took from it, so it speaks only for those that are still attached.
  const [pid] = isDetached ? [] : facts.claimsBy(owner.id).flatMap(({ netns }) => netns.pids);
  if (pid) return alive(because("process-running", `process ${pid} runs in its namespace`));
  if (isBeingAdded(owner, facts)) return alive(because("add-running", "a plugin is running its ADD"));
  return owner.records.length > 0 && !isDetached
    ? unknown(because("no-process", "no process is seen in its namespace"))
    : undefined;
}

/** The parents of a call that we serve, such as Multus, do not count. */
export const isBeingAdded = ({ id }: Owner, facts: Facts): boolean =>
  facts.addsOf(id).length > 0 && facts.callsOf(id).length === 0;
