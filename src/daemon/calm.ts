// On most nodes, most of the time, a round would find what the last one found. So `watch` first looks at a cheap sign of
// each thing that the last full round read. Only if every sign is as it was does that round's result stand.

import { dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { leaseDirOf, subnetFileOf } from "../cni/ipam.ts";
import { NEARLY_FULL } from "../doctor/checks/conntrack.ts";
import { findPinnedFlows } from "../doctor/gather/flows.ts";
import { openKernel } from "../doctor/gather/netfilter.ts";
import { type Deadline, deadlineIn } from "../host/clock.ts";
import { distinct } from "../host/collections.ts";
import { attempt, attemptAsync, type Failure, type FailureLog, okValue } from "../host/failure.ts";
import { statesUnder, withDescriptor } from "../host/files.ts";
import { readConntrackTable } from "../netfilter/conntrack.ts";
import { readGeneration } from "../netfilter/generation.ts";
import { addressClock, addressesOn } from "../netns/addresses.ts";
import { inodeOf } from "../netns/identity.ts";
import { openRtnetlink } from "../netns/links.ts";
import type { InterfaceAddress, Netns } from "../netns/netns.ts";
import { followVeths } from "../netns/veths.ts";
import { readPortHolders } from "../runtimes/nerdctl.ts";
import type { RuntimeAnswer } from "../runtimes/runtime.ts";
import { watchedMode } from "../store/heartbeat.ts";
import type { CommandEnv } from "../sweep/env.ts";
import { isLeftToPlugin } from "../verdict/calls/del.ts";
import type { Survey } from "../verdict/inquiry.ts";
import type { Round, RoundOptions } from "./round.ts";

/** A full round comes this often whatever the signs say, also to prune the store. */
const LONGEST_CALM_MS = 600_000;
/** Some checks allow a file this long to be written. */
const SETTLING_MS = 10_000;
/** Those of the data directory that bear on a verdict. */
const EVIDENCE_DIRS = ["records", "holds", "forced", "pending", "mode", "install", "rollback"];

/** What a full round found, with the signs from just before it. */
export interface Calm extends Round {
  signs: Signs;
  warnings: Failure[];
  timeLeft: Deadline;
}

type Signs = ReturnType<typeof readSigns>;

/** Those that need no survey. They are read ahead of a round, so that a change during it shows in the next. */
export function readSigns(env: CommandEnv, { keys }: RoundOptions) {
  const { settings, programs, layout, store, dataplane } = env;
  const { confDir, binDirs, chains } = env.cni();
  const dirs = [
    ...EVIDENCE_DIRS.map((name) => join(settings.dataDir, name)),
    ...[settings.leaseDir, ...settings.cacheDirs, confDir, ...binDirs],
    ...chains.flatMap((chain) => [leaseDirOf(chain), subnetFileOf(chain)].flatMap((path) => path ?? [])),
  ];
  const tools = ["iptables", "nft"].flatMap((name) => programs.find(name) ?? []);
  const conntrack = readConntrackTable();
  return {
    keys,
    rules: readGeneration(),
    files: distinct(dirs).flatMap((dir) => statesUnder(dir, 2)),
    portHolders: readPortHolders(),
    tools: tools.flatMap((tool) => [tool, dirname(tool)]).flatMap((path) => statesUnder(path)),
    runtimes: layout.runtimes,
    watchedMode: watchedMode(store, dataplane.now()),
    isConntrackFilling: conntrack !== undefined && conntrack.count >= NEARLY_FULL * conntrack.limit,
  };
}

/** Undefined unless the round's result can only change when one of the signs does. */
export function calmAfter(round: Round, signs: Signs, { problems, warnings }: FailureLog): Calm | undefined {
  const { status, survey } = round;
  const { facts, judgements } = survey;
  const mayChangeByItself = [
    signs.rules === undefined || signs.isConntrackFilling,
    round.results.some(({ status }) => status !== "withheld"),
    problems.length + status.unchecked.length > 0,
    // The Services are in the API, and are checked beside the rounds.
    status.servicesChecked !== undefined,
    status.protection.state === "unprotected" || status.protection.state === "impossible",
    status.findings.some(({ code }) => code === "pinned-flow"),
    judgements.some((each) => each.verdict === "unsure" || isLeftToPlugin(each, facts.links, facts.now)),
    // Only through a veth can a pod's addresses be read cheaply.
    facts.namespaces.some(({ addresses, hostLinks }) => addresses.length > 0 && hostLinks.length === 0),
  ];
  if (mayChangeByItself.includes(true)) return undefined;
  const timeLeft = deadlineIn(Math.min(LONGEST_CALM_MS, msUntilPatienceEnds(signs, survey)));
  return { ...round, signs, warnings: [...warnings], timeLeft };
}

/** Checks are patient with what is new, and so may change their minds while it stays as it is. */
export function msUntilPatienceEnds({ files, portHolders }: Signs, { facts, judgements }: Survey): number {
  const graceMs = 1000 * facts.evidence.graceSeconds;
  // The grace is for a lease that is empty, or whose pod is not seen.
  const inGrace = judgements.every(({ verdict }) => verdict === "live") ? files.filter(({ bytes }) => !bytes) : files;
  const unrecorded = facts.listings.flatMap(({ sandboxes }) => sandboxes).filter(({ id }) => !facts.recordsOf(id)[0]);
  const nowMs = Date.parse(facts.now.time);
  const ends = [
    ...files.map(({ changedMs }) => changedMs + SETTLING_MS),
    ...portHolders.map(({ writtenMs }) => writtenMs + SETTLING_MS),
    ...inGrace.map(({ changedMs }) => changedMs + graceMs),
    ...unrecorded.map(({ createdMs = 0 }) => createdMs + graceMs),
  ];
  return ends.reduce((first, end) => (end > nowMs ? Math.min(first, end) : first), Number.POSITIVE_INFINITY) - nowMs;
}

/** Whatever cannot be read counts as changed. */
export async function isStillCalm(env: CommandEnv, calm: Calm, signs: Signs): Promise<boolean> {
  const kernel = openKernel();
  const same = await attemptAsync(
    async () =>
      calm.timeLeft() > 0 &&
      isDeepStrictEqual(signs, calm.signs) &&
      calm.questions.every((isAnsweredAlike) => isAnsweredAlike(kernel)) &&
      (await hasSamePods(env, calm.survey)) &&
      (await findPinnedFlows(env, calm.survey)).length === 0,
  );
  return same.ok && same.value;
}

async function hasSamePods({ dataplane }: CommandEnv, { facts }: Survey): Promise<boolean> {
  const links = await dataplane.readLinks();
  const clock = addressClock(dataplane.now());
  const plain = (addresses: InterfaceAddress[] = []) => addresses.map(({ assignedAt, ...rest }) => rest);
  const byLink = (namespaces: Netns[]) =>
    new Map(namespaces.flatMap(({ hostLinks: [link], addresses }) => (link ? [[link.index, plain(addresses)]] : [])));
  const listed = (answers: RuntimeAnswer[] = []) => answers.map((answer) => ({ ...answer, uptime: 0 }));
  const hasProcess = ({ inode, pids }: Netns) =>
    pids.some((pid) => {
      const own = attempt(() => inodeOf(pid));
      return own.ok && own.value === inode;
    });
  return (
    facts.namespaces.every((netns) => netns.pids.length === 0 || hasProcess(netns)) &&
    isDeepStrictEqual(
      [links, byLink([...(await followVeths(links, clock)).values()]), listed(await dataplane.askRuntimes())],
      [facts.links, byLink(facts.namespaces), listed(okValue(facts.evidence.runtimes))],
    ) &&
    isDeepStrictEqual(
      plain(withDescriptor(openRtnetlink(), (socket) => addressesOn(socket, clock))),
      plain(facts.view?.hostAddresses),
    )
  );
}
