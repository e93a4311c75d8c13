import { withoutPrefix } from "../cni/address.ts";
import { expectedForwards, type Forward, forwardsMissing, mappingsOf, overlap } from "../cni/ports.ts";
import { forwardsOf, portKey } from "../firewall/rules.ts";
import type { AttachmentRecord } from "../store/formats.ts";
import { goodRecords, idKey, idKeyOfFile, readRecordFile, recordPaths } from "../store/records.ts";
import { attachmentEvent } from "../sweep/events.ts";
import type { Owner } from "../verdict/evidence.ts";
import { currentCall, liftHold, observe, openSlot } from "./attachment.ts";
import type { Peek } from "./peek.ts";
import type { Session } from "./session.ts";

export async function add(session: Session): Promise<void> {
  const { call, journal } = session;
  const slot = openSlot(session);
  let record = observe(session, slot.previous);
  // Stored before we look at the rules, so that a sweep that removes them after our look finds the record in its second.
  slot.store(record);
  liftHold(session);
  journal([attachmentEvent("add", record)]);

  const seen = call.mappings?.length === 0 ? undefined : await (await import("./peek.ts")).peek(session, record);
  if (seen?.firewall) {
    record = { ...record, ports: call.mappings ?? mappingsOf(seen.firewall.forwards), firewall: seen.firewall };
    slot.store(record);
  }
  const wanted = expectedForwards(record.ports, record.addresses);
  if (seen && forwardsMissing(wanted, seen.firewall?.forwards ?? []).length > 0) {
    await (await import("./sweep.ts")).reclaimFrom(session, wanted);
  }

  const paths = session.tryTo("list the records", () => recordPaths(session.settings.dataDir)) ?? [];
  const inherits =
    slot.previous?.ports.length && (record.replaced.length > 0 || slot.previous.network !== record.network);
  if (inherits || (seen && rulesMayInterfere(record, seen, paths)) || recordsMayInterfere(record, paths)) {
    const { sweepFrom } = await import("./sweep.ts");
    await sweepFrom(session, {
      call: currentCall(session, "ADD", record),
      only: (owner) => interferes(owner, record, wanted),
    });
  }
}

function interferes({ id, groups }: Owner, record: AttachmentRecord, wanted: Forward[]): boolean {
  const addresses = record.addresses.map(withoutPrefix);
  const collides = (forward: Forward) =>
    addresses.includes(forward.address) || wanted.some((own) => overlap(own, forward));
  return id === record.id || forwardsOf(groups).some(collides);
}

/** The peek shows other owners' ports but not their targets, which for recorded owners the records give. */
function rulesMayInterfere(record: AttachmentRecord, { own, others }: Peek, paths: string[]): boolean {
  const addresses = record.addresses.map(withoutPrefix);
  if (forwardsOf(own).some(({ address }) => !addresses.includes(address))) return true;

  const ownPorts = record.ports.map(({ protocol, hostPort }) => portKey(protocol, hostPort));
  const recorded = new Set(paths.map(idKeyOfFile));
  return others.some(
    ({ id, rules }) =>
      rules.some(({ role, ports }) => role !== "helper" && (ports?.some((port) => ownPorts.includes(port)) ?? true)) ||
      !id ||
      !recorded.has(idKey(id)),
  );
}

/** A dead pod's rules would send its traffic to whichever pod has its address now, even one without ports. */
function recordsMayInterfere(record: AttachmentRecord, paths: string[]): boolean {
  const addresses = record.addresses.map(withoutPrefix);
  const [ownId, addressFields] = [`"id":"${record.id}"`, addresses.map((address) => `"${address}/`)];
  const portFields = record.ports.map(({ hostPort }) => `"hostPort":${hostPort},`);
  const mayMatter = (text: string) => {
    const has = (field: string) => text.includes(field);
    return (addressFields.some(has) || (portFields.some(has) && !has('"deleted":{'))) && !has(ownId);
  };
  const files = paths.flatMap((path) => readRecordFile(path, mayMatter) ?? []);
  return goodRecords(files).some((other) => {
    if (other.ports.length === 0) return false;
    // Rules in the backend that we peeked at have shown their ports already.
    const isOutOfSight = !other.deleted && other.firewall?.backend !== record.firewall?.backend;
    return isOutOfSight || other.addresses.some((cidr) => addresses.includes(withoutPrefix(cidr)));
  });
}
