// Finds namespaces in two ways, and joins the two: by following each of our veths, and by their processes and mounts.
// The first needs nothing of /proc, so it also finds a namespace that is outside our PID namespace, or only held open.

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
import { ENDED, isNodeContainer, type KnownPlugins, runningAdds, scanProcesses } from "./processes.ts";

/** `links` must be older than `scan`: the plugin that made a veth is then either in the scan, or has set the address. */
export async function readNamespaces(
  links: Link[],
  scan: ProcessScan,
  { recorded, plugins, idleMs }: { recorded: RecordedNetns[]; plugins: KnownPlugins; idleMs: number },
): Promise<NetnsView> {
  const adds = runningAdds(scan, plugins);
  const clock = addressClock(readMoment());
  const behindVeths = await followVeths(links, clock);
  const mounts = attempt(() => readNetnsMounts(scan));
  const visible = readVisible(scan, mounts.ok ? mounts.value : [], { behindVeths, clock, recorded, idleMs });

  const joined = new Set(visible.map(({ hostLinks }) => hostLinks));
  const unseen = [...behindVeths.values()].filter(({ hostLinks }) => !joined.has(hostLinks));
  // Unless it was opened, we do not know which veth leads to it, and so whose process that is.
  const unopened = visible.find(({ pids, bornAt }) => pids.length > 0 && bornAt === undefined);
  const blindSpots = [
    scan.blindSpot,
    mounts.ok ? undefined : `the node's mounts cannot be read: ${mounts.error.message}`,
    unopened && `the namespace of process ${unopened.pids[0]} cannot be opened: ${unopened.unreadable}`,
  ];
  return {
    namespaces: [...visible, ...unseen],
    hostAddresses: withDescriptor(openRtnetlink(), (socket) => addressesOn(socket, clock)),
    runningAdds: adds,
    pidNamespace: ownPidNamespace(),
    isNodeContainer: isNodeContainer(scan),
    blindSpot: blindSpots.find(Boolean),
  };
}

/** The addresses of the host and of every pod, without a search of /proc. Of the `known` namespaces, it enters those without a veth. */
export async function readAddresses(known: Netns[]): Promise<unknown[]> {
  // The time of assignment is left out, because its clock drifts against ours.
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

// The namespaces that have a process or a mount in our sight. One is entered only for what no veth has shown.

/** The kernel puts these in every namespace once their module is loaded. */
const BUILT_IN_LINKS = /^(lo|tunl0|sit0|gre0|gretap0|erspan0|ip_vti0|ip6_vti0|ip6tnl0|ip6gre0)$/;

/** A namespace as an ADD recorded it. */
export interface RecordedNetns {
  path?: string;
  inode?: number;
}

interface Known {
  behindVeths: Map<number | undefined, Netns>;
  clock: AddressClock;
  /** Those whose cookie and birth are wanted. */
  recorded: RecordedNetns[];
  /** The time for those that have no process. The ones that it does not reach stay, as unreadable. */
  idleMs: number;
}

function readVisible(scan: ProcessScan, mounts: SeenMount[], known: Known): Netns[] {
  const withProcesses = indexBy(scan.namespaces, ({ inode }) => [inode]);
  const mountsOf = indexBy(mounts, ({ inode }) => [inode]);
  const recordedAs = indexBy(known.recorded, ({ inode }) => [inode]);
  const ours = inodeOf("self");
  const now = readMoment();
  const inodes = distinct([...scan.namespaces, ...mounts].map(({ inode }) => inode)).filter((inode) => inode !== ours);

  const timeForIdle = once(() => deadlineIn(known.idleMs));
  const namespaces = withDescriptor(openRtnetlink(), (socket) =>
    inodes.map((inode) => {
      const pids = withProcesses(inode)[0]?.pids ?? [];
      const netns = { ...emptyNetns(inode), pids, mounts: distinct(mountsOf(inode).map(({ path }) => path)) };
      if (pids.length + recordedAs(inode).length === 0 && timeForIdle()() === 0)
        return { ...netns, unreadable: "there are too many namespaces to enter in time" };
      const paths = [
        ...pids.map((pid) => `/proc/${pid}/ns/net`),
        ...mountsOf(inode).map(({ pid, path }) => `/proc/${pid}/root${path}`),
      ];
      return byAnyPath(netns, paths, (descriptor, ctimeMs) => {
        const behindVeth = known.behindVeths.get(netnsIdOf(socket, descriptor));
        const { hostLinks, addresses } = behindVeth ?? netns;
        const outside = { ...netns, hostLinks, addresses, ...agesOf(netns, ctimeMs, recordedAs(inode), now) };
        if (addresses.length > 0 && recordedAs(inode).length === 0) return outside;
        const inside = attempt(() => withSocketIn(descriptor, (own) => contentsOn(own, known.clock)));
        if (inside.ok) return { ...outside, ...inside.value };
        return addresses.length > 0 ? outside : { ...outside, unreadable: inside.error.message };
      });
    }),
  );
  return afterSecondScan(namespaces);
}

function byAnyPath(netns: Netns, paths: string[], read: (descriptor: number, ctimeMs: number) => Netns): Netns {
  const ifStillThere = (descriptor: number) => {
    const { ino, ctimeMs } = fstatSync(descriptor);
    return ino === netns.inode ? read(descriptor, ctimeMs) : undefined;
  };
  let unreadable = "no path leads to it";
  for (const path of paths) {
    const opened = attempt(() => tolerate(ENDED, () => withDescriptor(openNetns(path), ifStillThere)));
    if (!opened.ok) unreadable = opened.error.message;
    else if (opened.value) return opened.value;
  }
  return { ...netns, unreadable };
}

/** `ctimeMs` is when the namespace was mounted, or else just now. */
function agesOf({ pids, mounts }: Netns, ctimeMs: number, recorded: RecordedNetns[], now: Moment) {
  const started = (pid?: number) => (pid && pids.includes(pid) ? (tolerate(ENDED, () => startTimeOf(pid)) ?? []) : []);
  const births = [
    ...(mounts.length > 0 ? [ctimeMs] : []),
    ...recorded.flatMap(({ path = "" }) => started(pidInPath(path))),
  ];
  const firstStart = [pids[0]].flatMap(started).map((ticks) => ticks / 100);
  return { births: births.map(String), bornAt: Math.min(uptimeAt(ctimeMs, now), ...firstStart) };
}

const contentsOn = (socket: number, clock: AddressClock) => ({
  // The links first, so that an interface which is being set up is not seen without the address that follows it.
  kinds: linksOn(socket).flatMap(({ name, kind = "device" }) => (BUILT_IN_LINKS.test(name) ? [] : kind)),
  addresses: addressesOn(socket, clock),
  cookie: cookieOn(socket),
});

/**
 * Two things can happen after the scan. A namespace ends, and then looks like one that we may not read. Or a guest
 * starts and takes the address off its interface, which then looks like one that nobody uses.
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

interface NetnsMount {
  inode: number;
  /** As the mounting process sees it. */
  path: string;
}

/** With a process through whose root it can be reached. */
interface SeenMount extends NetnsMount {
  pid: number;
}

/** From every mount namespace, not only ours: we may run in a container, and a runtime may keep its mounts private. */
function readNetnsMounts({ namespaces, hostPids }: ProcessScan): SeenMount[] {
  const pids = [...hostPids, ...namespaces.flatMap((netns) => netns.pids)].sort((a, b) => a - b);
  const seen = new Set<number>();
  return pids.flatMap((pid) => {
    const mountNamespace = attempt(() => inodeOf(pid, "mnt"));
    // Our own list is always read, because under chroot it differs from that of others in our mount namespace.
    if (mountNamespace.ok && seen.has(mountNamespace.value) && pid !== process.pid) return [];
    const mountinfo = tolerate(ENDED, () => readFileSync(`/proc/${pid}/mountinfo`, "utf8"));
    if (mountinfo === undefined) return [];
    if (mountNamespace.ok) seen.add(mountNamespace.value);
    return parseNetnsMounts(mountinfo).map((mount) => ({ ...mount, pid }));
  });
}

/** From lines such as `36 25 0:4 net:[4026532281] /run/netns/cni-1f0c rw shared:1 - nsfs nsfs rw`. */
export function parseNetnsMounts(mountinfo: string): NetnsMount[] {
  return [...mountinfo.matchAll(/^\d+ \d+ \d+:\d+ net:\[(\d+)\] ([^ \n]+) [^\n]* - nsfs /gm)].map(
    ([, inode, path = ""]) => ({
      inode: Number(inode),
      path: path.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(Number.parseInt(octal, 8))),
    }),
  );
}
