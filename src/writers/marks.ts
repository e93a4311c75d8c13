// Whose rules are, where they name their container by a hash.

import { chainFingerprint, instanceFingerprint } from "../cni/rule-names.ts";
import { indexBy } from "../host/collections.ts";
import type { WriterName } from "../store/record.ts";
import { crioMark } from "./crio/names.ts";
import { WRITERS } from "./port-writers.ts";

export interface Named {
  id: string;
  network?: string;
  ifname?: string;
}

interface Marked {
  writer: WriterName;
  fingerprint?: string;
  salts?: string[];
}

/** Finds a group's owner. A runtime's mark must be hashed anew for each group, so it is tried only on the `likely` ones. */
export function markReader(attachments: (Named & { network: string })[]) {
  const hashedTo = indexBy(attachments, ({ network, id, ifname }) => [
    chainFingerprint(network, id),
    ifname && instanceFingerprint(network, id, ifname),
  ]);
  return ({ writer, fingerprint, salts = [""] }: Marked, likely: Named[] = []): Named | undefined =>
    fingerprint && !WRITERS[writer].isPlugin
      ? likely.find(({ id }) => salts.some((salt) => crioMark(id + salt) === fingerprint))
      : hashedTo(fingerprint)[0];
}
