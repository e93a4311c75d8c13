// The record witness: does the ledger show that all of the owner's interfaces have ended?

import { mayReuseId } from "../../store/record.ts";
import { type AddressUse, isInUse, isLost } from "../address-use.ts";
import { doubtOnAbsence } from "../coverage.ts";
import { unread } from "../evidence.ts";
import type { Facts } from "../facts.ts";
import type { OwnerState } from "../interfaces.ts";
import { because, but, type Testimony, witnessNamed } from "../reason.ts";

const { dead, unknown } = witnessNamed("record");

export function askRecord(subject: OwnerState, uses: AddressUse[], facts: Facts): Testimony {
  const { owner, interfaces } = subject;
  const ending = interfaces.every((each) => each.ending) ? interfaces[0]?.ending : undefined;
  if (ending) {
    // podman and nerdctl restart a container under the same ID and address, and that ADD may not have been recorded. So
    // the record proves death only if the container is seen to use none of its addresses. A restart at another address
    // would show only in a lease or a cached result, so both must have been read. A CRI runtime never reuses an ID.
    const mayHaveRestarted = owner.records.some(mayReuseId);
    const open =
      uses.find(isInUse) ??
      uses.find((use) => !isLost(use)) ??
      (mayHaveRestarted ? unread(facts.evidence, "leases", "cache") : undefined);
    return open ? unknown(but(ending.reason, open)) : dead(ending);
  }
  if (owner.records.length === 0) return unknown(because("no-record", "there is no record of it"));

  // An attachment without a host link can be shown to have ended only by the search for its namespace.
  const isMissing =
    interfaces.every(({ record, ending }) => ending || (record?.netns.inode !== undefined && !record.link)) &&
    facts.claimsBy(owner.id).length === 0 &&
    uses.every(isLost);
  if (!isMissing) return unknown(because("not-ended", "nothing on record says that it has ended"));
  const doubt = subject.blindSpot ?? doubtOnAbsence(subject, facts);
  return doubt
    ? unknown(but("its namespace was not found", doubt))
    : dead(because("netns-gone", "its namespace is gone"));
}
