// The routing decisions for a forwarded connection. The kernel makes them, so they obey `ip rule`, marks and rp_filter.

import { familyOf } from "../cni/address.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import type { Arrival } from "../netns/routes.ts";
import { UNKNOWN_LINK } from "./packet.ts";
import { type Stop, sysctlStop } from "./walk.ts";

export interface Router extends Pick<Kernel, "isOn"> {
  /** The link by which a packet leaves. Without `arrival`, the host itself sends it. Undefined if there is no route. */
  linkTo(address: string, arrival?: Omit<Arrival, "linkIndex"> & { link: string }): string | undefined;
}

export interface Connection {
  /**
   * Sample addresses of the client. It counts as cut off only if all of them are. If the list is empty, only the route
   * to the server is checked.
   */
  clients: string[];
  inLink: string;
  protocol: string;
  server: string;
  port?: number;
}

type Routed = { link: string } | Stop;

const ROUTING_FIX = "see `ip rule` and `ip route show table all`; if the pod's link or its bridge is down, bring it up";

export const routing = (verdict: Stop["verdict"], text: string, fix = ROUTING_FIX): Stop => ({
  verdict,
  step: { place: "routing", text, fix },
});

/** An unknown mark could select any routing table, so the host's own route is used in that case. */
export function routeToServer(router: Router, connection: Connection, mark?: number): Routed {
  const { clients, inLink, protocol, server, port } = connection;
  const hostLink = router.linkTo(server);
  const forClient = (source: string, knownMark: number): Routed => {
    const link = router.linkTo(server, { source, link: inLink, mark: knownMark, protocol, destinationPort: port });
    if (link !== undefined) return { link };
    if (hostLink === undefined) return routing("drop", `there is no route to ${server}`);
    // This is the lookup that rp_filter makes.
    const back = router.linkTo(source, { source: server, link: hostLink, mark: 0, protocol, sourcePort: port });
    if (back !== inLink && router.isOn("rp_filter", familyOf(server), inLink))
      return sysctlStop(`net.ipv4.conf.${inLink}.rp_filter`, 1, 2);
    return routing(
      "drop",
      back ? `there is no route to ${server} from ${inLink}` : `there is no route back to ${source}`,
    );
  };
  const best = mark === undefined ? undefined : bestOf(clients.map((source) => forClient(source, mark)));
  return best ?? (hostLink === undefined ? routing("drop", `there is no route to ${server}`) : { link: hostLink });
}

/** Routes a reply that has arrived on `link`. */
export function routeToClient(router: Router, connection: Connection, link: string, mark?: number): Routed {
  const { clients, inLink, protocol, server, port } = connection;
  const forClient = (client: string, knownMark: number): Routed => {
    const replyLink = router.linkTo(client, { source: server, link, mark: knownMark, protocol, sourcePort: port });
    if (replyLink === undefined) return routing("drop", `there is no route back to ${client} from ${server}`);
    if (replyLink === UNKNOWN_LINK) return routing("unknown", `the route back to ${client} is not among what was read`);
    // The incoming link and the host's own route are known to reach the client. Any other link may or may not.
    const isKnown = replyLink === inLink || replyLink === router.linkTo(client);
    return isKnown ? { link: replyLink } : routing("unknown", `the reply leaves by ${replyLink}, and not by ${inLink}`);
  };
  const best = mark === undefined ? undefined : bestOf(clients.map((client) => forClient(client, mark)));
  return best ?? { link: inLink };
}

/** Prefers a route that works, then an unknown one, then a drop. */
const bestOf = (routes: Routed[]) =>
  routes.find((route) => "link" in route) ??
  routes.find((route) => "verdict" in route && route.verdict === "unknown") ??
  routes[0];
