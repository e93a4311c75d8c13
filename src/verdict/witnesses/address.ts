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
  const open = uses.find(isInUse) ?? uses.find((use) => !isLost(use));
  if (open) return unknown(open);

  const lost = uses.map(({ reason }) => reason).join("; ");
  // A live successor is a fact about these very addresses, for which no other source is needed. The rest is an absence.
  const isTaken = uses.every(({ hasLiveUser }) => hasLiveUser);
  const doubt = isTaken ? doubtOnSuccessor(subject, facts) : doubtOnAbsence(subject, facts);
  return doubt ? unknown(but(lost, doubt)) : dead(because(isTaken ? "address-taken" : "address-free", lost));
}
