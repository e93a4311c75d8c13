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
    // podman and nerdctl restart a container under the same ID and address, and that ADD may not have been recorded.
    // So the record's word stands only where each address is seen to be out of the container's use.
    // Only a lease or a cached result would show that it is back at another. A CRI runtime never uses an ID twice.
    const mayBeBack = owner.records.some(mayReuseId);
    const open =
      uses.find(isInUse) ??
      uses.find((use) => !isLost(use)) ??
      (mayBeBack ? unread(facts.evidence, "leases", "cache") : undefined);
    return open ? unknown(but(ending.reason, open)) : dead(ending);
  }
  if (owner.records.length === 0) return unknown(because("no-record", "there is no record of it"));

  // Without a link, only the search for its namespace can show that it has ended.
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
