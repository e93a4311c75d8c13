// The process witness: does a process run in the owner's namespace, or is a plugin running its ADD?

import type { Facts } from "../facts.ts";
import type { OwnerState } from "../interfaces.ts";
import type { Owner } from "../owners.ts";
import { because, type Testimony, witnessNamed } from "../reason.ts";

const { alive, unknown } = witnessNamed("process");

export function askProcess({ owner, isDetached }: OwnerState, facts: Facts): Testimony | undefined {
  // A pause process keeps running after a DEL has removed its interface, so it proves life only for an owner that is
  // still attached.
  const [pid] = isDetached ? [] : facts.claimsBy(owner.id).flatMap(({ netns }) => netns.pids);
  if (pid) return alive(because("process-running", `process ${pid} runs in its namespace`));
  if (isBeingAdded(owner, facts)) return alive(because("add-running", "a plugin is running its ADD"));
  return owner.records.length > 0 && !isDetached
    ? unknown(because("no-process", "no process is seen in its namespace"))
    : undefined;
}

/**
 * Whether another plugin is running the owner's ADD. While we serve a call for the owner, such a plugin is that call's
 * parent, for example Multus, and does not count.
 */
export const isBeingAdded = ({ id }: Owner, facts: Facts): boolean =>
  facts.addsOf(id).length > 0 && facts.callsOf(id).length === 0;
