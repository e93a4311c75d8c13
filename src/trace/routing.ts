// The routing decisions for a forwarded connection. The kernel makes them, so they obey `ip rule`, marks and rp_filter.

import { type Family, familyOf } from "../cni/address.ts";
import { advice, command, inTurn } from "../host/fix.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import type { Arrival } from "../netns/routes.ts";
import { UNKNOWN_LINK } from "./packet.ts";
import { type Stop, stop } from "./step.ts";

/** Addresses from the documentation ranges, which stand for any host that is not near the node. */
export const DISTANT_HOST = { ipv4: "203.0.113.1", ipv6: "2001:db8:ffff::1" };

export interface Router extends Pick<Kernel, "isOn" | "isRoutedByMark"> {
  /** The link by which a packet leaves. Without `arrival`, the host itself sends it. Undefined if there is no route. */
  linkTo(address: string, arrival?: Omit<Arrival, "linkIndex"> & { link: string }): string | undefined;
  /** Why nothing that leaves by this link gets to a client outside the node, as a phrase such as "has no carrier". */
  whyDeadEnd(link: string): string | undefined;
  outwardLinks: string[];
}

export interface Connection {
  /** Sample addresses of the client. If the list is empty, only the route to the server is checked. */
  clients: string[];
  inLink: string;
  protocol: string;
  server: string;
  port?: number;
}

type Routed = { link: string } | Stop;

const ROUTING_FIX = advice(
  'see "ip rule" and "ip route show table all"; if the pod\'s link or its bridge is down, bring it up',
);

export const routing = (verdict: Stop["verdict"], text: string, fix = ROUTING_FIX): Stop =>
  stop(verdict, "routing", text, fix);

/** sysctl(8) needs slashes between the parts of a name if one of them has a dot, as a VLAN's has. */
const sysctlName = (path: string[]) => path.join(path.some((part) => part.includes(".")) ? "/" : ".");

export function sysctlStop(path: string[], value: number, wanted: number): Stop {
  const name = sysctlName(path);
  return stop("drop", "sysctl", `${name} is ${value}`, command`sysctl -w ${name}=${wanted}`);
}

/** Reads whether packets that arrive on this link are forwarded, and if not names the setting that would change it. */
export function forwardingFault({ isOn, outwardLinks }: Router, family: Family, link: string): Stop | undefined {
  if (isOn("forwarding", family, link)) return undefined;
  if (family === "ipv6") {
    const { verdict, step } = sysctlStop(["net", "ipv6", "conf", "all", "forwarding"], 0, 1);
    // Otherwise a forwarding node drops the default route that it has learnt from router advertisements.
    const keepRoutes = outwardLinks
      .filter((name) => isOn("accept_ra", family, name))
      .map((name) => command`sysctl -w ${sysctlName(["net", "ipv6", "conf", name, "accept_ra"])}=2`);
    return { verdict, step: { ...step, ...inTurn(...keepRoutes, command`sysctl -w net.ipv6.conf.all.forwarding=1`) } };
  }
  // Turning ip_forward on sets every link, including that of the reply. It does nothing if it is on already.
  const path = isOn("forwarding", family, "all") ? ["conf", link, "forwarding"] : ["ip_forward"];
  return sysctlStop(["net", "ipv4", ...path], 0, 1);
}

/** Why a packet from the loopback address cannot leave by this link. */
export function loopbackFault({ isOn }: Router, family: Family, link: string): Stop | undefined {
  if (family === "ipv6")
    return routing(
      "drop",
      "Linux sends no packet from ::1 to a pod, so no hostPort works at ::1",
      advice("use 127.0.0.1 in place of ::1"),
    );
  return isOn("route_localnet", family, link)
    ? undefined
    : sysctlStop(["net", "ipv4", "conf", link, "route_localnet"], 0, 1);
}

export function routeToServer(router: Router, connection: Connection, mark?: number): Routed {
  const { inLink, protocol, server, port } = connection;
  const hostLink = router.linkTo(server);
  const hostRoute = hostLink === undefined ? routing("drop", `there is no route to ${server}`) : { link: hostLink };
  const routed = forAllClients(clientsRoutedFrom(inLink, router, connection), (source): Routed => {
    const link = router.linkTo(server, { source, link: inLink, mark: mark ?? 0, protocol, destinationPort: port });
    if (link !== undefined) return { link };
    if (hostLink === undefined) return hostRoute;
    // This is the lookup that rp_filter makes.
    const back = router.linkTo(source, { source: server, link: hostLink, mark: 0, protocol, sourcePort: port });
    if (back !== inLink && router.isOn("rp_filter", familyOf(server), inLink))
      return sysctlStop(["net", "ipv4", "conf", inLink, "rp_filter"], 1, 2);
    return routing(
      "drop",
      back ? `there is no route to ${server} from ${inLink}` : `there is no route back to ${source}`,
    );
  });
  return unknownMarkFault(router, mark) ?? routed ?? hostRoute;
}

/** Routes a reply that has arrived on `link`. Only the link of the request is known to lead to the client. */
export function routeToClient(router: Router, connection: Connection, link: string, mark?: number): Routed {
  const { inLink, protocol, server, port } = connection;
  const linkTo = (client: string) =>
    router.linkTo(client, { source: server, link, mark: mark ?? 0, protocol, sourcePort: port });
  const clients = clientsRoutedFrom(link, router, connection);
  // A default route over several uplinks may choose any of them, so the samples near the node decide in that case.
  const takesOtherUplink = (client: string) =>
    client === DISTANT_HOST[familyOf(client)] &&
    clients.length > 1 &&
    router.outwardLinks.some((name) => name !== inLink && name === linkTo(client));
  const routed = forAllClients(
    clients.filter((client) => !takesOtherUplink(client)),
    (client): Routed => {
      const replyLink = linkTo(client);
      if (replyLink === undefined) return routing("drop", `there is no route back to ${client} from ${server}`);
      if (replyLink === UNKNOWN_LINK)
        return routing("unknown", `the route back to ${client} is not among what was read`);
      if (replyLink === inLink) return { link: replyLink };
      const deadEnd = router.whyDeadEnd(replyLink);

      if (!deadEnd) return routing("unknown", `the reply leaves by ${replyLink}, and not by ${inLink}`);
      const fix = advice(
        `remove the route or the address of ${replyLink} that covers the client; see "ip route get ${client}"`,
      );
      return routing("drop", `the reply to ${client} leaves by ${replyLink}, which ${deadEnd}`, fix);
    },
  );
  return unknownMarkFault(router, mark) ?? routed ?? { link: inLink };
}

/**
 * Combines the results for the sample clients. A sample near the node may be an address that no client can have, so it
 * does not count if another gets through. If only the distant one is cut off, the answer depends on the client.
 */
export function forAllClients<Passed extends object>(
  clients: string[],
  resultFor: (client: string) => Passed | Stop,
): Passed | Stop | undefined {
  const results = clients.map(resultFor);
  const passed = results.find((result) => !isStop(result));
  if (!passed) return results.find((result) => isStop(result) && result.verdict === "unknown") ?? results[0];
  const distant = results[clients.indexOf(DISTANT_HOST[familyOf(clients[0] ?? "")])];
  return distant && isStop(distant) ? { ...distant, verdict: "unknown" } : passed;
}

export const isStop = (result: object): result is Stop => "verdict" in result;

/** The kernel gives no route for a packet from a link that does not forward, so that fault hides those of routing. */
const clientsRoutedFrom = (link: string, { isOn }: Router, { clients, server }: Connection) =>
  link === "lo" || isOn("forwarding", familyOf(server), link) ? clients : [];

const unknownMarkFault = ({ isRoutedByMark }: Router, mark?: number) =>
  mark === undefined && isRoutedByMark()
    ? routing("unknown", "an ip rule selects on the packet's mark, which a rule has set to an unknown value")
    : undefined;
