// Finds network namespaces in two ways and joins the results: by following each of our veths, and by their processes
// and mounts. Following a veth does not need /proc, so it also finds a namespace whose processes are outside our PID
// namespace, or that only an open descriptor keeps alive.

import { fstatSync, readFileSync } from "node:fs";
import { type Moment, uptimeAt } from "../host/boot-stamp.ts";
import { deadlineIn, readMoment } from "../host/clock.ts";
import { distinct, indexBy, once } from "../host/collections.ts";
import { attempt, okValue, tolerate } from "../host/failure.ts";
import { withDescriptor } from "../host/files.ts";
import { type AddressClock, addressClock, addressesOn, followVeths, netnsIdOf } from "./addresses.ts";
import { cookieOn, openNetns, withSocketIn } from "./enter.ts";
import { inodeOf, ownPidNamespace, startTimeOf } from "./identity.ts";
import { linksOn, openRtnetlink, readLinks } from "./links.ts";
import { emptyNetns, type Link, type Netns, type NetnsView, type ProcessScan, pidInPath } from "./netns.ts";
import { isNodeContainer, type KnownPlugins, PROCESS_ENDED, runningAdds, scanProcesses } from "./processes.ts";

/** The kernel puts these in every namespace once their module is loaded. */
const BUILT_IN_LINKS = /^(lo|tunl0|sit0|gre0|gretap0|erspan0|ip_vti0|ip6_vti0|ip6tnl0|ip6gre0)$/;

/** A namespace as an ADD recorded it. */
export interface RecordedNetns {
  path?: string;
  inode?: number;
}

interface VisibleOptions {
  behindVeths: Map<number | undefined, Netns>;
  clock: AddressClock;
  /** The namespaces whose cookie and birth are needed. */
  recorded: RecordedNetns[];
  /** The time allowed for namespaces without a process or a record. Any that are left count as unreadable. */
  idleMs: number;
}

interface NetnsMount {
  inode: number;
  /** As the mounting process sees it. */
  path: string;
}

/** A mount, with a process through whose root directory it can be reached. */
interface SeenMount extends NetnsMount {
  pid: number;
}

/**
 * `links` must be read before `scan`. The plugin that made a veth is then either still in the scan, or has already set
 * the address.
 */
export async function readNamespaces(
  links: Link[],
  scan: ProcessScan,
  { recorded, plugins, idleMs }: { recorded: RecordedNetns[]; plugins: KnownPlugins; idleMs: number },
): Promise<NetnsView> {
  const adds = runningAdds(scan, plugins);
  const clock = addressClock(readMoment());
  const behindVeths = await followVeths(links, clock);
  const mounts = attempt(() => readNetnsMounts(scan));
  const visible = readVisible(scan, okValue(mounts) ?? [], { behindVeths, clock, recorded, idleMs });

  const joined = new Set(visible.map(({ hostLinks }) => hostLinks));
  const foundOnlyByVeth = [...behindVeths.values()].filter(({ hostLinks }) => !joined.has(hostLinks));
  // If a namespace could not be opened, we do not know which veth leads to it, and so which pod its processes belong
  // to.
  const unopened = visible.find(({ pids, bornAt }) => pids.length > 0 && bornAt === undefined);
  const blindSpots = [
    scan.blindSpot,
    mounts.ok ? undefined : `the node's mounts cannot be read: ${mounts.error.message}`,
    unopened && `the namespace of process ${unopened.pids[0]} cannot be opened: ${unopened.unreadable}`,
  ];
  return {
    namespaces: [...visible, ...foundOnlyByVeth],
    hostAddresses: withDescriptor(openRtnetlink(), (socket) => addressesOn(socket, clock)),
    runningAdds: adds,
    pidNamespace: ownPidNamespace(),
    isNodeContainer: isNodeContainer(scan),
    blindSpot: blindSpots.find(Boolean),
  };
}

/**
 * The addresses of the host and of every pod, without scanning /proc, as a change token. It enters only the `known`
 * namespaces that have an address and no veth.
 */
export async function readAddresses(known: Netns[]): Promise<unknown[]> {
  // The time of assignment is left out, because its clock drifts against the boot clock.
  const noClock = () => 0;
  const addressesIn = (path: string) =>
    okValue(
      attempt(() =>
        withDescriptor(openNetns(path), (netns) => withSocketIn(netns, (socket) => addressesOn(socket, noClock))),
      ),
    );
  const withoutVeth = known.filter(({ addresses, hostLinks }) => addresses.length > 0 && hostLinks.length === 0);
  return [
    withDescriptor(openRtnetlink(), (socket) => addressesOn(socket, noClock)),
    await followVeths(readLinks(), noClock),
    withoutVeth.map(({ pids: [pid], mounts: [mount = ""] }) => addressesIn(pid ? `/proc/${pid}/ns/net` : mount)),
  ];
}

/**
 * The namespaces that have a process or a mount that we can see. A namespace is entered only if no veth has shown its
 * addresses, or if a record names it.
 */
function readVisible(scan: ProcessScan, mounts: SeenMount[], options: VisibleOptions): Netns[] {
  const { behindVeths, clock, recorded, idleMs } = options;
  const withProcesses = indexBy(scan.namespaces, ({ inode }) => [inode]);
  const mountsOf = indexBy(mounts, ({ inode }) => [inode]);
  const recordedAs = indexBy(recorded, ({ inode }) => [inode]);
  const ours = inodeOf("self");
  const now = readMoment();
  const inodes = distinct([...scan.namespaces, ...mounts].map(({ inode }) => inode)).filter((inode) => inode !== ours);

  const idleDeadline = once(() => deadlineIn(idleMs));
  const namespaces = withDescriptor(openRtnetlink(), (socket) =>
    inodes.map((inode) => {
      const pids = withProcesses(inode)[0]?.pids ?? [];
      const netns = { ...emptyNetns(inode), pids, mounts: distinct(mountsOf(inode).map(({ path }) => path)) };
      const isRecorded = recordedAs(inode).length > 0;
      const isIdle = pids.length === 0 && !isRecorded;
      if (isIdle && idleDeadline()() === 0)
        return { ...netns, unreadable: "there are too many namespaces to enter in time" };
      const paths = [
        ...pids.map((pid) => `/proc/${pid}/ns/net`),
        ...mountsOf(inode).map(({ pid, path }) => `/proc/${pid}/root${path}`),
      ];
      return readByAnyPath(netns, paths, (descriptor, ctimeMs) => {
        const behindVeth = behindVeths.get(netnsIdOf(socket, descriptor));
        const { hostLinks, addresses } = behindVeth ?? netns;
        const outside = { ...netns, hostLinks, addresses, ...agesOf(netns, ctimeMs, recordedAs(inode), now) };
        if (addresses.length > 0 && !isRecorded) return outside;
        const inside = attempt(() => withSocketIn(descriptor, (inner) => contentsOn(inner, clock)));
        if (inside.ok) return { ...outside, ...inside.value };
        return addresses.length > 0 ? outside : { ...outside, unreadable: inside.error.message };
      });
    }),
  );
  return afterSecondScan(namespaces);
}

/** Calls `read` on the first path that still leads to the namespace. If none does, marks it as unreadable. */
function readByAnyPath(netns: Netns, paths: string[], read: (descriptor: number, ctimeMs: number) => Netns): Netns {
  const ifStillThere = (descriptor: number) => {
    const { ino, ctimeMs } = fstatSync(descriptor);
    return ino === netns.inode ? read(descriptor, ctimeMs) : undefined;
  };
  let unreadable = "no path leads to it";
  for (const path of paths) {
    const opened = attempt(() => tolerate(PROCESS_ENDED, () => withDescriptor(openNetns(path), ifStillThere)));
    if (!opened.ok) unreadable = opened.error.message;
    else if (opened.value) return opened.value;
  }
  return { ...netns, unreadable };
}

/** `ctimeMs` is when the namespace was mounted. If it is not mounted, that is the current time. */
function agesOf({ pids, mounts }: Netns, ctimeMs: number, recorded: RecordedNetns[], now: Moment) {
  function startTimes(pid?: number): number[] {
    const ticks = pid && pids.includes(pid) ? tolerate(PROCESS_ENDED, () => startTimeOf(pid)) : undefined;
    return ticks === undefined ? [] : [ticks];
  }
  const births = [
    ...(mounts.length > 0 ? [ctimeMs] : []),
    ...recorded.flatMap(({ path = "" }) => startTimes(pidInPath(path))),
  ];
  const firstStart = startTimes(pids[0]).map((ticks) => ticks / 100);
  return { births: births.map(String), bornAt: Math.min(uptimeAt(ctimeMs, now), ...firstStart) };
}

const contentsOn = (socket: number, clock: AddressClock) => ({
  // Links are read before addresses, so that an interface that is being set up is less likely to be seen without its
  // address.
  kinds: linksOn(socket).flatMap(({ name, kind = "device" }) => (BUILT_IN_LINKS.test(name) ? [] : kind)),
  addresses: addressesOn(socket, clock),
  cookie: cookieOn(socket),
});

/**
 * Scans the processes again, to correct for two changes since the first scan. A namespace that has ended looks like one
 * that we may not read. And a VM guest that has started takes the address off its interface, which then looks unused.
 */
function afterSecondScan(namespaces: Netns[]): Netns[] {
  const mayHaveGuest = ({ pids, addresses, kinds }: Netns) => pids.length + addresses.length === 0 && kinds.length > 0;
  if (!namespaces.some((netns) => netns.unreadable || mayHaveGuest(netns))) return namespaces;
  const scan = scanProcesses();
  const scanned = indexBy(scan.namespaces, ({ inode }) => [inode]);
  const mountsOf = once(() => indexBy(readNetnsMounts(scan), ({ inode }) => [inode]));
  return namespaces.flatMap((netns) => {
    const pids = scanned(netns.inode)[0]?.pids ?? [];
    if (!netns.unreadable) return mayHaveGuest(netns) ? { ...netns, pids } : netns;
    const isStillThere =
      pids.some((pid) => netns.pids.includes(pid)) ||
      mountsOf()(netns.inode).some(({ path }) => netns.mounts.includes(path));
    return isStillThere || netns.hostLinks.length > 0 ? netns : [];
  });
}

/**
 * Reads the mounts of every mount namespace, because we may run in a container, and a runtime may keep its mounts
 * private.
 */
function readNetnsMounts({ namespaces, hostPids }: ProcessScan): SeenMount[] {
  const pids = [...hostPids, ...namespaces.flatMap((netns) => netns.pids)].sort((a, b) => a - b);
  const seen = new Set<number>();
  return pids.flatMap((pid) => {
    const mountNamespace = attempt(() => inodeOf(pid, "mnt"));
    // Our own mountinfo is always read, because under chroot it differs from others in the same mount namespace.
    if (mountNamespace.ok && seen.has(mountNamespace.value) && pid !== process.pid) return [];
    const mountinfo = tolerate(PROCESS_ENDED, () => readFileSync(`/proc/${pid}/mountinfo`, "utf8"));
    if (mountinfo === undefined) return [];
    if (mountNamespace.ok) seen.add(mountNamespace.value);
    return parseNetnsMounts(mountinfo).map((mount) => ({ ...mount, pid }));
  });
}

/** Parses lines such as `36 25 0:4 net:[4026532281] /run/netns/cni-1f0c rw shared:1 - nsfs nsfs rw`. */
export function parseNetnsMounts(mountinfo: string): NetnsMount[] {
  return [...mountinfo.matchAll(/^\d+ \d+ \d+:\d+ net:\[(\d+)\] ([^ \n]+) [^\n]* - nsfs /gm)].map(
    ([, inode, path = ""]) => ({
      inode: Number(inode),
      path: path.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(Number.parseInt(octal, 8))),
    }),
  );
}
