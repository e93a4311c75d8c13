// The address witness: who has the owner's addresses now?

import { type AddressUse, isInUse, isLost } from "../address-use.ts";
import { doubtOnAbsence, doubtOnSuccessor } from "../coverage.ts";
import type { Facts } from "../facts.ts";
import type { OwnerState } from "../interfaces.ts";
import { because, but, type Testimony, witnessNamed } from "../reason.ts";

const { alive, dead, unknown } = witnessNamed("address");

export function askAddress(subject: OwnerState, uses: AddressUse[], facts: Facts): Testimony | undefined {
  if (uses.length === 0) return undefined;
  const served = uses.find(({ state }) => state === "served");
  if (served) return alive(served);
  const undecided = uses.find(isInUse) ?? uses.find((use) => !isLost(use));
  if (undecided) return unknown(undecided);

  const lost = uses.map(({ reason }) => reason).join("; ");
  // A live container at each address is positive proof, and needs no answer from the runtimes. Anything less is an
  // absence, which does.
  const isTaken = uses.every(({ hasLiveUser }) => hasLiveUser);
  const doubt = isTaken ? doubtOnSuccessor(subject, facts) : doubtOnAbsence(subject, facts);
  return doubt ? unknown(but(lost, doubt)) : dead(because(isTaken ? "address-taken" : "address-free", lost));
}
