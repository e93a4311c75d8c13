// Traces a new connection to a port of the host: its first packet and, if that is forwarded, the packets that follow.

import { type Family, familyOf, isRoutable, rangeOf, UNSPECIFIED } from "../cni/address.ts";
import { memoized } from "../host/collections.ts";
import type { BaseChain, Hook } from "../netfilter/chains.ts";
import type { Hairpin } from "./links.ts";
import {
  ANYTHING,
  clientOf,
  type Endpoint,
  exactly,
  type Packet,
  singlePortOf,
  TCP_FLAGS,
  type Value,
  withClient,
} from "./packet.ts";
import {
  type Connection,
  forwardingFault,
  isStop,
  loopbackFault,
  type Router,
  routeToClient,
  routeToServer,
} from "./routing.ts";
import type { Ruleset } from "./ruleset.ts";
import type { Stop } from "./step.ts";
import {
  type Branch,
  ending,
  isOver,
  merged,
  seesFrames,
  type Tracking,
  type Walker,
  walkFrames,
  walkHook,
  widestFirst,
} from "./walk.ts";

/** The range from which operating systems choose a client's source port. */
const CLIENT_PORTS: Value = { range: [32768n, 65535n] };
const NON_CLIENT_RANGES = {
  ipv4: ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3"],
  ipv6: ["::/127", "fe80::/10", "ff00::/8"],
};
const { SYN, ACK } = TCP_FLAGS;

export interface Host extends Router {
  /** The host's addresses, each with the name of its link. */
  addresses: Map<string, string | undefined>;
  /** The subnets of the links that face containers. No outside client has an address in them. */
  podSubnets: string[];
  /** Whether an address outside those subnets is a pod's too, here or on another node. */
  isPodAddress(address: string): boolean;
  /** The source addresses to use for the probe's client in route lookups. */
  clientsOf(probe: Probe): string[];
  /** Whether this bridge or device chain sees the frames that `link` exchanges with the address `peer`. */
  meets(base: BaseChain, link: string, peer?: string): boolean;
  hairpinFault(hairpin: Hairpin): Stop | undefined;
  /** What may receive a connection that no DNAT rule matches, apart from a server on the host. */
  otherReceiverOf(probe: Probe): Stop | undefined;
}

export interface Probe {
  protocol: string;
  /** An unspecified address, such as 0.0.0.0, means an address of the node that no rule names. */
  address: string;
  port: number;
  /** The link on which the connection arrives. `lo` means that the host itself connects. */
  link: string;
  /** The client's address. Undefined means any client outside this node. */
  from?: string;
  /** The address is on kube-ipvs0. */
  isService?: boolean;
}

/** Where one of the branches ends. */
export interface TraceResult extends Pick<Branch, "steps" | "doubt" | "dnat"> {
  end: "host" | "forwarded" | "dropped" | "unknown";
  /** The destination after any DNAT, as far as it is known. */
  address?: string;
  port?: number;
  /** The link on which the packet was forwarded. */
  outLink?: string;
  /** Set if the client's address was replaced: by this address, or if it is empty by one of the host's. */
  snatTo?: string;
}

/** One part of a packet's path through the host, such as a hook or a routing decision. */
type Leg = (branch: Branch) => Branch[];

/** `isFixed` selects the drops to pass, as if their fixes had been run. */
export type Follow = (probe: Probe, isFixed?: Walker["isFixed"]) => TraceResult[];

/** Returns the function that follows a connection through these rules. The first result is an ordinary client's. */
export function followerOf(ruleset: Ruleset, host: Host): Follow {
  const hostAddresses = host.addresses;
  const rangeAt = memoized(rangeOf);
  const chainsAt = memoized((hook: Hook, family: Family) =>
    ruleset.baseChains.filter(
      (base) => base.hook === hook && !seesFrames(base) && base.family !== (family === "ipv4" ? "ip6" : "ip"),
    ),
  );
  const endpointAt = (address: string, port: Value): Endpoint =>
    address === "local" || address === "any"
      ? { address: ANYTHING, port, isLocal: address === "local" || undefined }
      : {
          address: { range: rangeAt(address) },
          port,
          text: address,
          isLocal: hostAddresses.has(address) || !isRoutable(address),
          link: hostAddresses.get(address),
        };
  const outsider = (family: Family): Endpoint => {
    const never = [...NON_CLIENT_RANGES[family], ...hostAddresses.keys(), ...host.podSubnets]
      .filter((cidr) => familyOf(cidr) === family)
      .map(rangeOf);
    return {
      address: { range: rangeOf(family === "ipv4" ? "0.0.0.0/0" : "::/0"), never },
      port: CLIENT_PORTS,
      isLocal: false,
      isPodAddress: host.isPodAddress,
    };
  };
  const outsiders = { ipv4: outsider("ipv4"), ipv6: outsider("ipv6") };

  return (probe, isFixed = () => false) => {
    const from = probe.link === "lo" ? probe.address : probe.from;
    const client = from ? endpointAt(from, CLIENT_PORTS) : outsiders[familyOf(probe.address)];
    const family = familyOf(probe.address);
    const port = exactly(probe.port);
    const server =
      probe.address === UNSPECIFIED[family]
        ? { address: { ...outsiders[family].address, isUnnamed: true }, port, isLocal: true }
        : endpointAt(probe.address, port);
    return follow({ ruleset, chainsAt, endpointAt, isFixed }, host, probe, client, server);
  };
}

function follow(walker: Walker, host: Host, probe: Probe, client: Endpoint, server: Endpoint): TraceResult[] {
  const { protocol, address, link } = probe;
  const family = familyOf(address);
  const isFromHost = link === "lo";
  const isFromLoopback = isFromHost && !isRoutable(address);
  const start: Packet = {
    family,
    protocol,
    source: client,
    destination: server,
    original: { source: client, destination: server },
    inLink: isFromHost ? "" : link,
    outLink: isFromHost ? link : "",
    // A client without an address is assumed to be routed back through the link on which it arrived.
    hasReversePath: (!isFromHost && (!client.text || host.linkTo(client.text) === link)) || undefined,
    tcpFlags: SYN,
    mark: 0,
    ctMark: 0,
    ctState: "invalid",
    isDnat: false,
    isSnat: false,
    isReply: false,
  };
  const runLegs = (legs: Leg[], branch: Branch) =>
    legs.reduce((branches, leg) => merged(branches.flatMap((each) => (isOver(each) ? each : leg(each)))), [branch]);
  const setLinks =
    (inLink: string, outLink: string): Leg =>
    (branch) => [{ ...branch, packet: { ...branch.packet, inLink, outLink } }];
  const stopAt =
    (stop?: Stop): Leg =>
    (branch) => [stop && !walker.isFixed(stop.step) ? ending(branch, stop.verdict, stop.step) : branch];
  const hookLegs =
    (tracking: Tracking) =>
    (hook: Hook): Leg =>
    (branch) =>
      walkHook(walker, hook, branch, tracking);
  // A bridge's forward chain sees only frames between two of its ports.
  const frameChains =
    (name: string, peer?: string, staysOnLink = false): Leg =>
    (branch) => {
      const isMet = (base: BaseChain) =>
        seesFrames(base) && (base.hook !== "forward" || staysOnLink) && host.meets(base, name, peer);
      return walkFrames(walker, walker.ruleset.baseChains.filter(isMet), branch);
    };
  const forward = (hookLeg: ReturnType<typeof hookLegs>, from: string, to: string) => [
    setLinks(from, to),
    hookLeg("forward"),
    setLinks("", to),
    hookLeg("postrouting"),
  ];
  const afterRouting = (hookLeg: ReturnType<typeof hookLegs>, to: string) =>
    isFromHost
      ? [stopAt(isFromLoopback ? loopbackFault(host, family, to) : undefined), setLinks("", to), hookLeg("postrouting")]
      : forward(hookLeg, link, to);

  /** Follows the reply and, for TCP, the two packets after it. Their steps are shown only if a packet is stopped. */
  function followLaterPackets(first: Branch, connection: Connection, outLink: string): Branch[] {
    const { isDnat, isSnat } = first.packet;
    if (isFromLoopback && !isSnat)
      return [
        ending(first, "drop", { place: "NAT", text: `no rule masquerades ${address}, so the pod cannot answer` }),
      ];
    const hairpin = outLink === link && probe.from && { link, client: probe.from, server: connection.server, isSnat };
    const fault = hairpin && host.hairpinFault(hairpin);
    if (fault && !walker.isFixed(fault.step)) return [ending(first, fault.verdict, fault.step)];
    const packets = protocol === "tcp" ? [SYN | ACK, ACK, ACK] : [0];
    return packets.reduce<Branch[]>(
      (branches, tcpFlags, index) =>
        branches.flatMap((branch) => {
          if (isOver(branch)) return branch;
          const { source, destination } = branch.packet;
          const isReply = index % 2 === 0;
          const [newDestination, newSource] = isReply
            ? [{ destination: branch.packet.original.source }, { source: server }]
            : [{ destination }, { source }];
          const hookLeg = hookLegs({
            state: { ctState: "established", ctMark: branch.packet.ctMark, isDnat, isSnat },
            translate: (hook) => (hook === "prerouting" || hook === "output" ? newDestination : newSource),
          });
          const packet = {
            ...withClient(start, clientOf(branch.packet)),
            tcpFlags,
            isReply,
            // The reply arrives on the link that the route to the pod uses, so it passes the reverse path test.
            ...(isReply && {
              source: destination,
              destination: source,
              inLink: outLink,
              outLink: "",
              hasReversePath: true as const,
            }),
          };
          const routeReply: Leg = (reply) => {
            const routed = routeToClient(host, connection, outLink, reply.packet.mark);
            if ("link" in routed) return runLegs(forward(hookLeg, outLink, routed.link), reply);
            return [ending(reply, routed.verdict, routed.step)];
          };
          const legs = isReply
            ? [
                hookLeg("prerouting"),
                ...(isFromHost ? [hookLeg("input")] : [stopAt(forwardingFault(host, family, outLink)), routeReply]),
              ]
            : [hookLeg(isFromHost ? "output" : "prerouting"), ...afterRouting(hookLeg, outLink)];
          const heading = { place: "then", text: isReply ? "the reply" : "the client's next packet" };
          return runLegs(legs, { ...branch, packet, steps: [...branch.steps, heading] }).map((each) => ({
            ...each,
            steps: isOver(each) ? each.steps : branch.steps,
            packet: withClient({ ...first.packet, ctMark: each.packet.ctMark }, clientOf(each.packet)),
          }));
        }),
      [first],
    );
  }

  const hookLeg = hookLegs({ state: { ctState: "new", ctMark: 0, isDnat: false, isSnat: false } });
  const arrived = runLegs(isFromHost ? [hookLeg("output")] : [frameChains(link, probe.from), hookLeg("prerouting")], {
    packet: start,
    steps: [],
  });
  return widestFirst(arrived).flatMap((branch): TraceResult[] => {
    const { isLocal, text } = branch.packet.destination;
    if (isOver(branch)) return [resultOf(branch, "host")];
    if (isLocal) {
      const legs = [
        ...(isFromHost ? [] : [hookLeg("input")]),
        stopAt(branch.dnat ? undefined : host.otherReceiverOf(probe)),
      ];
      return widestFirst(runLegs(legs, branch)).map((each) => resultOf(each, "host"));
    }
    if (!text) return [resultOf(branch, "unknown")];
    const [notForwarded] = isFromHost ? [] : stopAt(forwardingFault(host, family, link))(branch).filter(isOver);
    // A bridge that passes its packets to netfilter may send a packet out of another port even with forwarding off.
    if (notForwarded)
      return [resultOf(host.linkTo(text) === link ? { ...notForwarded, verdict: "unknown" } : notForwarded, "host")];
    const port = singlePortOf(branch.packet.destination);
    const connection = { clients: host.clientsOf(probe), inLink: link, protocol, server: text, port };
    const asRouted = routeToServer(host, connection, branch.packet.mark);
    const routed =
      isStop(asRouted) && walker.isFixed(asRouted.step)
        ? routeToServer(host, { ...connection, clients: [] }, 0)
        : asRouted;
    if (!("link" in routed)) return [resultOf(ending(branch, routed.verdict, routed.step), "host")];
    const legs = [...afterRouting(hookLeg, routed.link), frameChains(routed.link, text, routed.link === link)];
    const ended = runLegs(legs, branch).flatMap((each) =>
      isOver(each) ? each : followLaterPackets(each, connection, routed.link),
    );
    return widestFirst(ended).map((each) => ({ ...resultOf(each, "forwarded"), outLink: routed.link }));
  });
}

/** `end` is where the packet arrives if the branch was not stopped. */
function resultOf(branch: Branch, end: TraceResult["end"]): TraceResult {
  const { verdict, steps, doubt, dnat } = branch;
  const { source, destination, isSnat } = branch.packet;
  const stoppedAs = verdict === "drop" ? "dropped" : "unknown";
  return {
    end: isOver(branch) ? stoppedAs : end,
    address: destination.text,
    port: singlePortOf(destination),
    snatTo: isSnat ? (source.text ?? "") : undefined,
    steps,
    doubt,
    dnat,
  };
}
