// The routing decisions on a forwarded connection. The kernel makes them, so they follow `ip rule`, marks and rp_filter.

import { familyOf } from "../cni/address.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import type { Arrival } from "../netns/routes.ts";
import { UNKNOWN_LINK } from "./packet.ts";
import { type Stop, sysctlStop } from "./walk.ts";

export interface Router extends Pick<Kernel, "isOn"> {
  /** The link by which a packet leaves: one of the host's own, or one that has come in. Undefined if it gets no route. */
  linkTo(address: string, arrival?: Omit<Arrival, "linkIndex"> & { link: string }): string | undefined;
}

export interface Connection {
  /** The addresses that stand for the client. It is cut off only if each of them is. With none, only the server counts. */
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

const bestOf = (ways: Routed[]) =>
  ways.find((way) => "link" in way) ?? ways.find((way) => "verdict" in way && way.verdict === "unknown") ?? ways[0];

/** A mark that is not known may choose any table, so the host's own route stands in. */
export function routeToServer(router: Router, connection: Connection, mark?: number): Routed {
  const { clients, inLink, protocol, server, port } = connection;
  const usual = router.linkTo(server);
  const forClient = (source: string, known: number): Routed => {
    const link = router.linkTo(server, { source, link: inLink, mark: known, protocol, destinationPort: port });
    if (link !== undefined) return { link };
    if (usual === undefined) return routing("drop", `there is no route to ${server}`);
    // This is the lookup that rp_filter makes.
    const back = router.linkTo(source, { source: server, link: usual, mark: 0, protocol, sourcePort: port });
    if (back !== inLink && router.isOn("rp_filter", familyOf(server), inLink))
      return sysctlStop(`net.ipv4.conf.${inLink}.rp_filter`, 1, 2);
    return routing(
      "drop",
      back ? `there is no route to ${server} from ${inLink}` : `there is no route back to ${source}`,
    );
  };
  const best = mark === undefined ? undefined : bestOf(clients.map((source) => forClient(source, mark)));
  return best ?? (usual === undefined ? routing("drop", `there is no route to ${server}`) : { link: usual });
}

/** For a reply that has come in by `link`. */
export function routeToClient(router: Router, connection: Connection, link: string, mark?: number): Routed {
  const { clients, inLink, protocol, server, port } = connection;
  const forClient = (client: string, known: number): Routed => {
    const back = router.linkTo(client, { source: server, link, mark: known, protocol, sourcePort: port });
    if (back === undefined) return routing("drop", `there is no route back to ${client} from ${server}`);
    if (back === UNKNOWN_LINK) return routing("unknown", `the route back to ${client} is not among what was read`);
    // What the host itself sends to the client gets there. Whether another way does, only that network knows.
    const isKnown = back === inLink || back === router.linkTo(client);
    return isKnown ? { link: back } : routing("unknown", `the reply leaves by ${back}, and not by ${inLink}`);
  };
  return (
    (mark === undefined ? undefined : bestOf(clients.map((client) => forClient(client, mark)))) ?? { link: inLink }
  );
}
