import type { Sandbox } from "../../runtimes/runtime.ts";
import { type AttachmentRecord, mustBeListed } from "../../store/record.ts";
import { type AddressUse, isLost } from "../address-use.ts";
import { describeListed, wasMadeBy } from "../coverage.ts";
import { failedRuntimes, unread } from "../evidence.ts";
import type { Facts } from "../facts.ts";
import type { OwnerState } from "../interfaces.ts";
import type { Owner } from "../owners.ts";
import { because, but, type Reason, type Testimony, witnessNamed } from "../reason.ts";

const { alive, dead, unknown } = witnessNamed("runtime");

/** The kubelet gives a sandbox four minutes to start, and containerd and CRI-O list it only once it has. */
const LONGEST_START_SECONDS = 600;

export function askRuntime(subject: OwnerState, uses: AddressUse[], facts: Facts): Testimony | undefined {
  const { owner } = subject;
  // A second look reuses the first one's answer, which says nothing about an ADD that came after it.
  const addedAt = Math.max(...facts.recordsOf(owner.id).map((record) => addedAtOf(record, facts)));
  const listed = facts
    .listedAs(owner.id)
    .filter(({ runtime, sandbox }) => sandbox.state !== "stopped" || runtime.uptime >= addedAt);
  const inState = (state: Sandbox["state"]) => listed.find(({ sandbox }) => sandbox.state === state);

  const running = inState("running");
  if (running) {
    const isCutOff = subject.isDetached && uses.length > 0 && uses.every(isLost);
    return isCutOff
      ? unknown(because("detached", `${describeListed(running)}, but this attachment of it is gone`))
      : alive(because("runtime-running", describeListed(running)));
  }
  const changing = inState("changing");
  if (changing) return unknown(because("runtime-starting", describeListed(changing)));

  // A container can serve on in a sandbox that has stopped. Its process is the other witnesses' veto, if they could see it.
  const unseen = subject.blindSpot ?? uses.find(({ state }) => state === "unknown");
  const stopped = inState("stopped");
  if (stopped) {
    // Without a record, only its lease or its cached result could lead to that process.
    const doubt = unseen ?? (owner.records.length === 0 ? unread(facts.evidence, "leases", "cache") : undefined);
    return doubt
      ? unknown(but(describeListed(stopped), doubt))
      : dead(because("runtime-stopped", describeListed(stopped)));
  }

  const failures = failedRuntimes(facts.evidence);
  if (failures.length > 0) return unknown(because("runtime-failed", failures.map(({ reason }) => reason).join("; ")));
  if (facts.listings.length === 0) return undefined;
  const silence = silenceOn(owner, addedAt, facts);
  if (silence.code === "runtime-silent") return unknown(silence);
  const doubt = unseen ?? unread(facts.evidence, "leases", "cache");
  return doubt ? unknown(but(silence.reason, doubt)) : dead(silence);
}

export const addedAtOf = ({ boot, uptime, origin }: AttachmentRecord, { now }: Facts): number =>
  boot === now.boot && origin !== "adoption" ? uptime : 0;

/** Only the runtime that made a sandbox has to list it, and only once the sandbox has started. */
function silenceOn({ id, records }: Owner, addedAt: number, facts: Facts): Reason {
  const current = facts.listings.filter(({ uptime }) => uptime >= addedAt);
  // Another sweep may have seen it listed since we asked, and then it had only not started yet.
  const witnessed = current.find(({ socket, uptime: askedAt }) =>
    facts
      .earlierListingsOf(id)
      .some((seen) => seen.socket === socket && seen.uptime >= addedAt && (seen.answeredBy ?? seen.uptime) < askedAt),
  );
  if (witnessed) return because("runtime-forgot", `${witnessed.runtime} no longer lists it`);

  const own = current.find(
    (runtime) =>
      records.length > 0 && records.every((record) => mustBeListed(record) && wasMadeBy(runtime, record, facts)),
  );
  if (!own) return because("runtime-silent", "no runtime lists it, and none is known to own it");
  if (records.every(({ caller }) => caller?.pid !== own.daemon?.pid)) {
    return because("runtime-forgot", `${own.runtime} has restarted since its ADD, and does not list it`);
  }
  const patience = Math.max(LONGEST_START_SECONDS, facts.evidence.graceSeconds);
  return own.uptime - addedAt > patience
    ? because("runtime-forgot", `${own.runtime} does not list it, over ${patience} s after its ADD`)
    : because(
        "runtime-silent",
        `${own.runtime} does not list it, but it is under ${patience} s old and may be starting`,
      );
}
