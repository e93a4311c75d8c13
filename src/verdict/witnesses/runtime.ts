import { describeRuntime } from "../../runtimes/sandbox.ts";
import type { Owner, Testimony } from "../evidence.ts";
import { type Facts, onNetworkOf } from "../facts.ts";
import { blindSpotFor, type Holding, isLost } from "./address.ts";

export function askRuntime(owner: Owner, holdings: Holding[], facts: Facts): Testimony | undefined {
  const say = (says: Testimony["says"], reason: string): Testimony => ({ witness: "runtime", says, reason });
  // The second look reuses the first one's answer, which says nothing about an ADD that came after it.
  const addedAt = Math.max(
    ...owner.records.map(({ boot, uptime, origin }) => (boot === facts.now.boot && origin !== "adoption" ? uptime : 0)),
  );
  const listings = facts
    .listingsOf(owner.id)
    .filter(({ answer, sandbox }) => sandbox.state !== "stopped" || answer.uptime >= addedAt);
  const blindSpot = blindSpotFor(owner, facts);
  const inState = (state: string) => {
    const listing = listings.find(({ sandbox }) => sandbox.state === state);
    return listing && `${listing.answer.runtime} lists it as ${listing.sandbox.stateName}`;
  };

  const running = inState("running");
  if (running) {
    // Life belongs to an attachment, not to an ID.
    const isCutOff = !blindSpot && holdings.length > 0 && holdings.every(isLost) && isDetached(owner, facts);
    return isCutOff ? say("unknown", `${running}, but this attachment of it is gone`) : say("alive", running);
  }
  const changing = inState("changing");
  if (changing) return say("unknown", changing);

  // A process in its namespace is the other witnesses' veto. This one only needs them to have seen everything.
  const stopped = inState("stopped");
  if (stopped) return blindSpot ? say("unknown", `${stopped}, but ${blindSpot}`) : say("dead", stopped);

  const failures = facts.runtimes.flatMap((answer) =>
    answer.outcome === "failed" ? `${describeRuntime(answer)} failed: ${answer.why}` : [],
  );
  if (failures.length > 0) return say("unknown", failures.join("; "));
  const askedAt = facts.runtimes.flatMap((answer) => (answer.outcome === "listed" ? answer.uptime : []));
  if (askedAt.length === 0) return undefined;

  const { records } = owner;
  // Docker alone cannot speak for a sandbox: its own runtime may be down, and have taken its socket with it.
  const criAnswered = facts.runtimes.some((answer) => answer.outcome === "listed" && answer.protocol === "cri");
  if (
    !criAnswered ||
    records.length === 0 ||
    !records.every(({ criSandbox, boot }) => criSandbox && boot === facts.now.boot)
  ) {
    return say("unknown", "no runtime lists it, and none is known to own it");
  }
  // containerd and CRI-O list a sandbox only once its ADD is over.
  const age = Math.min(...askedAt) - Math.max(...records.map(({ uptime }) => uptime));
  if (age <= facts.graceSeconds)
    return say("unknown", `no runtime lists it, but it is under ${facts.graceSeconds} s old`);
  if (blindSpot) return say("unknown", `no runtime lists it, but ${blindSpot}`);
  return say("dead", `no runtime lists this sandbox, ${Math.round(age)} s after its ADD`);
}

/** Its link is gone, or its interface has since been added to another network. */
function isDetached(owner: Owner, facts: Facts): boolean {
  if (owner.records.length > 0) return !owner.records.some(facts.isAttached);
  const cached = facts.cacheOf(owner.id).filter(onNetworkOf(owner));
  if (cached.length === 0) return facts.recordsOf(owner.id).some(facts.isStanding);
  return cached.every(({ hostLink }) => hostLink && facts.isLinkGone({ link: { name: hostLink } }));
}
