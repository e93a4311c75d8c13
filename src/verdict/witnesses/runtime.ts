// The runtime witness: does a container runtime list the owner, and in what state?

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

/**
 * How long a sandbox may be unlisted after its ADD. The kubelet gives it four minutes to start, and containerd and
 * CRI-O list it only once it has started.
 */
const LONGEST_START_SECONDS = 600;

export function askRuntime(subject: OwnerState, uses: AddressUse[], facts: Facts): Testimony | undefined {
  const { owner } = subject;
  // The recheck reuses the runtimes' answer from before the removal, which says nothing about an ADD that came later.
  const addedAt = Math.max(...facts.recordsOf(owner.id).map((record) => addedAtOf(record, facts)));
  const listed = facts
    .listedAs(owner.id)
    .filter(({ runtime, sandbox }) => sandbox.state !== "stopped" || runtime.uptime >= addedAt);
  const inState = (state: Sandbox["state"]) => listed.find(({ sandbox }) => sandbox.state === state);

  const running = inState("running");
  if (running) {
    const isAttachmentGone = subject.isDetached && uses.length > 0 && uses.every(isLost);
    return isAttachmentGone
      ? unknown(because("detached", `${describeListed(running)}, but this attachment of it is gone`))
      : alive(because("runtime-running", describeListed(running)));
  }
  const changing = inState("changing");
  if (changing) return unknown(because("runtime-starting", describeListed(changing)));

  // A container can keep serving in a sandbox that is listed as stopped. The process and address witnesses then say
  // alive, but only if they can see it.
  const blindSpot = subject.blindSpot ?? uses.find(({ state }) => state === "unknown");
  const stopped = inState("stopped");
  if (stopped) {
    // Without a record, only the owner's lease or cached result could lead to that container's process.
    const doubt = blindSpot ?? (owner.records.length === 0 ? unread(facts.evidence, "leases", "cache") : undefined);
    return doubt
      ? unknown(but(describeListed(stopped), doubt))
      : dead(because("runtime-stopped", describeListed(stopped)));
  }

  const failures = failedRuntimes(facts.evidence);
  if (failures.length > 0) return unknown(because("runtime-failed", failures.map(({ reason }) => reason).join("; ")));
  if (facts.listings.length === 0) return undefined;
  const silence = judgeSilence(owner, addedAt, facts);
  if (silence.code === "runtime-silent") return unknown(silence);
  const doubt = blindSpot ?? unread(facts.evidence, "leases", "cache");
  return doubt ? unknown(but(silence.reason, doubt)) : dead(silence);
}

/** The uptime at the record's ADD. It is 0 for an adopted record and for one from an earlier boot. */
export const addedAtOf = ({ boot, uptime, origin }: AttachmentRecord, { now }: Facts): number =>
  boot === now.boot && origin !== "adoption" ? uptime : 0;

/**
 * Whether it proves anything that no runtime lists the owner: `runtime-forgot` if so, else `runtime-silent`. Only the
 * runtime that made a sandbox has to list it, and only once the sandbox has started.
 */
function judgeSilence({ id, records }: Owner, addedAt: number, facts: Facts): Reason {
  const current = facts.listings.filter(({ uptime }) => uptime >= addedAt);
  // The earlier listing must be older than our request. If another sweep saw the sandbox listed after we asked, it had
  // simply not started yet.
  const listedBefore = current.find(({ socket, uptime: askedAt }) =>
    facts
      .earlierListingsOf(id)
      .some((seen) => seen.socket === socket && seen.uptime >= addedAt && (seen.answeredBy ?? seen.uptime) < askedAt),
  );
  if (listedBefore) return because("runtime-forgot", `${listedBefore.runtime} no longer lists it`);

  const creator = current.find(
    (runtime) =>
      records.length > 0 && records.every((record) => mustBeListed(record) && wasMadeBy(runtime, record, facts)),
  );
  if (!creator) return because("runtime-silent", "no runtime lists it, and none is known to own it");
  if (records.every(({ caller }) => caller?.pid !== creator.daemon?.pid)) {
    return because("runtime-forgot", `${creator.runtime} has restarted since its ADD, and does not list it`);
  }
  const startSeconds = Math.max(LONGEST_START_SECONDS, facts.evidence.graceSeconds);
  return creator.uptime - addedAt > startSeconds
    ? because("runtime-forgot", `${creator.runtime} does not list it, over ${startSeconds} s after its ADD`)
    : because(
        "runtime-silent",
        `${creator.runtime} does not list it, but it is under ${startSeconds} s old and may be starting`,
      );
}
