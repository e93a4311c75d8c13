// The record of the attachment that a call is about.

import { withoutPrefix } from "../cni/address.ts";
import { readVantage } from "../host/clock.ts";
import { distinct } from "../host/text.ts";
import { readLink } from "../netns/links.ts";
import { birthAt, inodeAt } from "../netns/processes.ts";
import { type AttachmentRecord, FORMAT_VERSION } from "../store/formats.ts";
import { holds } from "../store/notes.ts";
import { idKey, readRecordOf, setAside, writeRecord } from "../store/records.ts";
import type { CurrentCall } from "../verdict/evidence.ts";
import type { Session } from "./session.ts";

const REPLACED_ADDRESSES_KEPT = 8;

export interface Slot {
  previous?: AttachmentRecord;
  store(record: AttachmentRecord): void;
}

export function openSlot({ call, settings: { dataDir }, outcome, tryTo }: Session): Slot {
  const file = readRecordOf(dataDir, call);
  if (file?.state === "corrupt")
    tryTo("set a corrupt record aside", () => outcome.warnings.push(setAside(dataDir, file)));
  if (file?.state === "sealed") outcome.warnings.push(`${call.id} is left alone: ${file.why}`);
  return {
    previous: file?.state === "good" ? file.record : undefined,
    store(record) {
      if (file?.state !== "sealed") tryTo("write the record", () => writeRecord(dataDir, record));
    },
  };
}

/** The attachment as this call shows it. */
export function observe({ call, settings, tryTo }: Session, previous?: AttachmentRecord): AttachmentRecord {
  const { id, ifname, network, pod, criSandbox, result } = call;
  const addresses = result?.cidrs ?? [];
  const earlier = previous?.network === network ? [...previous.addresses.map(withoutPrefix), ...previous.replaced] : [];
  const replaced = distinct(earlier).filter((address) => !addresses.map(withoutPrefix).includes(address));
  const hostLink = result?.hostLink;
  return {
    version: FORMAT_VERSION,
    id,
    ifname,
    network,
    pod,
    criSandbox,
    addresses,
    replaced: addresses.length > 0 ? replaced.slice(0, REPLACED_ADDRESSES_KEPT) : [],
    ports: call.mappings ?? [],
    netns: { path: call.netns, inode: inodeAt(call.netns), birth: birthAt(call.netns) },
    link: hostLink ? tryTo("read the host's links", () => readLink(hostLink)) : undefined,
    ...readVantage(),
    time: new Date().toISOString(),
    origin: call.verb === "CHECK" ? "check" : "add",
    mode: settings.mode,
    cniPath: call.cniPath,
  };
}

/** An ADD or a DEL ends what `ledger undo` began. */
export function liftHold({ call, settings, tryTo }: Session): void {
  tryTo("lift the hold", () => holds.remove(settings.dataDir, idKey(call.id)));
}

export function currentCall({ call }: Session, verb: CurrentCall["verb"], record?: AttachmentRecord): CurrentCall {
  const { id, ifname, network, result } = call;
  return { verb, id, ifname, network, record, addresses: result?.cidrs.map(withoutPrefix) ?? [] };
}
