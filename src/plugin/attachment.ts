// What ADD, DEL and CHECK share: reading, building and writing the record of the call's attachment.

import { withoutPrefix } from "../cni/address.ts";
import { distinct } from "../host/collections.ts";
import { attemptAsync } from "../host/failure.ts";
import { type AttachmentRecord, addressesOf, idKey } from "../store/record.ts";
import type { CurrentCall } from "../verdict/evidence.ts";
import type { OwnRules } from "../writers/port-writer.ts";
import { tryTo } from "./env.ts";
import type { Session } from "./session.ts";

const REPLACED_ADDRESSES_KEPT = 8;

/** The stored record of the attachment. `write` does nothing if the file is unreadable or has a newer format. */
export interface StoredAttachment {
  previous?: AttachmentRecord;
  write(record: AttachmentRecord): void;
}

export function openAttachment(session: Session): StoredAttachment {
  const { call, store, failures } = session;
  const file = store.readRecord(call);
  if (file?.state === "corrupt") {
    tryTo(session, "set a corrupt record aside", () => failures.warn("corrupt-record", store.setAside(file)));
  }
  if (file?.state === "sealed") failures.warn("record-sealed", `${call.id} is left alone: ${file.why}`);
  return {
    previous: file?.state === "good" ? file.record : undefined,
    write(record) {
      if (file?.state !== "sealed") tryTo(session, "write the record", () => store.writeRecord(record));
    },
  };
}

/** Builds a record from the call and the pod's namespace. It lists earlier addresses of `previous` as replaced. */
export async function observe(
  { call, settings, dataplane, failures }: Session,
  previous?: AttachmentRecord,
): Promise<AttachmentRecord> {
  const { id, ifname, network, pod, criSandbox, result } = call;
  const addresses = result?.cidrs ?? [];
  const earlier = previous && addresses.length > 0 ? [...addressesOf(previous), ...previous.replaced] : [];
  const replaced = distinct(earlier).filter((address) => !addresses.map(withoutPrefix).includes(address));
  const sandbox = await attemptAsync(() => dataplane.inspectSandbox(call.netns, result?.hostLink));
  if (!sandbox.ok) failures.problem("source-failed", `cannot inspect the sandbox: ${sandbox.error.message}`);
  return {
    id,
    ifname,
    network,
    pod,
    criSandbox,
    addresses,
    replaced: replaced.slice(0, REPLACED_ADDRESSES_KEPT),
    ports: call.mappings ?? [],
    ...(sandbox.ok ? sandbox.value : { netns: { path: call.netns } }),
    ...dataplane.now(),
    origin: call.verb === "CHECK" ? "check" : "add",
    mode: settings.mode,
    cniPath: call.cniPath,
  };
}

/** Removes the note of `ledger undo` or `gc --force`, which applies only to the run of the container that has ended. */
export function clearOverride(session: Session): void {
  tryTo(session, "lift a hold", () => session.store.overrides.remove(idKey(session.call.id)));
}

export async function lookUpOwnRules({ dataplane, failures }: Session, record: AttachmentRecord): Promise<OwnRules> {
  const read = await attemptAsync(() => dataplane.readOwnRules(record));
  const rules = read.ok ? read.value : { own: [], others: [], failures: [read.error.message] };
  for (const why of rules.failures) failures.problem("source-failed", why);
  return rules;
}

/** This call, in the form in which a sweep takes it as evidence. */
export function currentCall<Verb extends CurrentCall["verb"]>({ call }: Session, verb: Verb) {
  const { id, ifname, network, result, mappings } = call;
  const addresses = result?.cidrs.map(withoutPrefix) ?? [];
  return { verb, id, ifname, network, addresses, isServedByPortmap: Boolean(mappings?.length) };
}
