import { attempt } from "../host/attempt.ts";
import { isFromElsewhere, readVantage } from "../host/clock.ts";
import { readLinks } from "../netns/links.ts";
import { inodeAt } from "../netns/processes.ts";
import type { AttachmentRecord, Removal } from "../store/formats.ts";
import { pendingRemovals, secondsSinceSweep } from "../store/notes.ts";
import { goodRecords, readRecordFiles } from "../store/records.ts";
import { attachmentEvent } from "../sweep/events.ts";
import { factsOf } from "../verdict/facts.ts";
import { currentCall, liftHold, openSlot } from "./attachment.ts";
import type { Session } from "./session.ts";

const FRESH_SWEEP_SECONDS = 60;

export async function del(session: Session): Promise<void> {
  const { call, journal } = session;
  const { previous, store } = openSlot(session);
  const addresses = call.result?.cidrs ?? previous?.addresses ?? [];
  const pod = call.pod ?? previous?.pod;
  journal([
    attachmentEvent("del", { ...call, pod, addresses, ports: call.mappings ?? [], netns: { path: call.netns } }),
  ]);
  liftHold(session);

  if (previous && namesAnotherNamespace(session, previous)) {
    session.outcome.warnings.push(
      `this DEL has the ID ${call.id} but another pod's namespace, so it is not held against it`,
    );
    await (await import("./sweep.ts")).sweepFrom(session, {});
    return;
  }
  const { boot, uptime } = readVantage();
  const record = previous && {
    ...previous,
    deleted: previous.deleted ?? { time: new Date().toISOString(), boot, uptime },
  };
  if (record && !previous.deleted) store(record);
  if (record && hadNoRules(session, record) && isNodeQuiet(session)) return;

  await (await import("./sweep.ts")).sweepFrom(session, {
    call: currentCall(session, "DEL", record),
    whenCrowded: ({ id }) => id === call.id,
    isRoutine: ({ cause, network }: Removal) =>
      cause === "del" && network === call.network && Boolean(call.mappings?.length),
  });
}

const hadNoRules = ({ call }: Session, { ports, firewall, replaced }: AttachmentRecord) =>
  ports.length + replaced.length === 0 && !firewall && !call.mappings?.length;

/** The recorded attachment is still there, and this DEL is about to take another one's interface. */
function namesAnotherNamespace({ call }: Session, record: AttachmentRecord): boolean {
  const inode = inodeAt(call.netns);
  if (inode === undefined || record.netns.inode === undefined || inode === record.netns.inode) return false;
  return record.link !== undefined && standingTest([record])(record);
}

function isNodeQuiet({ settings: { dataDir } }: Session): boolean {
  if (secondsSinceSweep(dataDir, "any") > FRESH_SWEEP_SECONDS) return false;
  const quiet = attempt(() => {
    const files = readRecordFiles(dataDir);
    const now = readVantage();
    const records = goodRecords(files).filter((record) => !isFromElsewhere(record, now));
    const isStanding = standingTest(records);
    const looksDead = (record: AttachmentRecord) => record.ports.length > 0 && !(record.link && isStanding(record));
    return (
      !files.some(({ state }) => state === "corrupt") &&
      !records.some(looksDead) &&
      pendingRemovals.keys(dataDir).length === 0
    );
  });
  return quiet.ok && quiet.value;
}

function standingTest(records: AttachmentRecord[]): (record: AttachmentRecord) => boolean {
  const view = { namespaces: [], runningAdds: [] };
  const links = attempt(readLinks);
  return factsOf({ now: readVantage(), graceSeconds: 0, records, links, view, leases: [], cache: [], runtimes: [] })
    .isStanding;
}
