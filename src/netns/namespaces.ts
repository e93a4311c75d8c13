// Finds namespaces in two ways, and joins the two: by following each of our veths, and by their processes and mounts.
// The first needs nothing of /proc, so it also finds a namespace that is outside our PID namespace, or only held open.

import type { KnownPlugins } from "../config/plugins.ts";
import { readMoment } from "../host/clock.ts";
import { attempt, okValue } from "../host/failure.ts";
import { withDescriptor } from "../host/files.ts";
import { addressClock, addressesOn } from "./addresses.ts";
import { openNetns, withSocketIn } from "./enter.ts";
import { ownPidNamespace } from "./identity.ts";
import { openRtnetlink, readLinks } from "./links.ts";
import { readNetnsMounts } from "./mounts.ts";
import type { Link, Netns, NetnsView, ProcessScan } from "./netns.ts";
import { isNodeContainer, runningAdds } from "./processes.ts";
import { followVeths } from "./veths.ts";
import { type RecordedNetns, readVisible } from "./visible.ts";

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
