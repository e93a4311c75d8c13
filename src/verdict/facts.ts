import type { AttachmentRecord } from "../store/record.ts";
import { type Bridges, bridgesOf } from "./bridges.ts";
import { type Claims, claimsOf } from "./claims.ts";
import type { Evidence } from "./evidence.ts";
import { type Indexes, indexesOf } from "./indexes.ts";

/**
 * What every witness works from: the evidence in look-up form, whose each namespace is, and which bridge serves which
 * address. It is made once for all owners, so that judging one costs no search. It holds no verdict.
 */
export interface Facts extends Indexes, Claims, Bridges {}

export function factsOf(evidence: Evidence): Facts {
  const indexes = indexesOf(evidence);
  return { ...indexes, ...claimsOf(indexes), ...bridgesOf(indexes) };
}

/** More than an inode shows that the recorded attachment is the present one. */
export const identityVerified = (record: AttachmentRecord, facts: Facts): boolean =>
  facts.isActive(record) && facts.claimsBy(record.id).some((claim) => claim.record === record && claim.isProven);
