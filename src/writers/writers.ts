// The programs that write port rules. Each has a folder here and an entry in `WRITERS`.

import { chainFingerprint, instanceFingerprint } from "../cni/rule-names.ts";
import { indexBy } from "../host/collections.ts";
import { crio } from "./crio/writer.ts";
import { docker } from "./docker/writer.ts";
import { netavark } from "./netavark/writer.ts";
import type { PortPlugin, PortWriter } from "./port-writer.ts";
import { portmap } from "./portmap/writer.ts";
import type { RuleGroup } from "./rules.ts";

export const WRITERS: PortWriter[] = [portmap, netavark, crio, docker];

/** The writer that runs in the CNI chain. */
export const PORT_PLUGIN: PortPlugin = portmap;

interface MarkedOwner {
  id: string;
  network?: string;
  ifname?: string;
}

export const isByPlugin = ({ writer }: { writer: string }): boolean => writer === PORT_PLUGIN.name;

export const isByDaemon = (rules: { writer: string }): boolean => writerOf(rules).readPublished !== undefined;

export function writerOf({ writer }: { writer: string }): PortWriter {
  const found = WRITERS.find(({ name }) => name === writer);
  if (!found) throw new Error(`this release of ledger does not know the rules of ${writer}`);
  return found;
}

/**
 * Returns a function that finds a group's owner by its fingerprint. portmap's hashes are looked up in an index. A
 * runtime's hash must be computed again for each group, so only the `likely` owners are tried.
 */
export function fingerprintReader(attachments: (MarkedOwner & { network: string })[]) {
  const hashedTo = indexBy(attachments, ({ network, id, ifname }) => [
    chainFingerprint(network, id),
    ifname && instanceFingerprint(network, id, ifname),
  ]);
  return ({ writer, fingerprint, salts = [""] }: RuleGroup, likely: MarkedOwner[] = []): MarkedOwner | undefined => {
    const { markOf } = writerOf({ writer });
    if (!fingerprint || !markOf) return hashedTo(fingerprint)[0];
    return likely.find(({ id }) => salts.some((salt) => markOf(id + salt) === fingerprint));
  };
}
