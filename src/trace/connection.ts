// A new connection to a port of the host: its first packet, and if that is forwarded, the ones that must follow.

import { type Family, familyOf, isRoutable, rangeOf, UNSPECIFIED } from "../cni/address.ts";
import { memoized } from "../host/collections.ts";
import type { BaseChain, Hook } from "../netfilter/chains.ts";
import type { Hairpin } from "./links.ts";
import { ANYTHING, type Endpoint, exactly, type Packet, singlePortOf, TCP_FLAGS, type Value } from "./packet.ts";
import { type Connection, type Router, routeToClient, routeToServer } from "./routing.ts";
import type { Ruleset } from "./ruleset.ts";
import {
  type Branch,
  ending,
  isOver,
  merged,
  type Stop,
  seesFrames,
  sysctlStop,
  type Tracking,
  type Walker,
  walkFrames,
  walkHook,
} from "./walk.ts";

export interface Host extends Router {
  /** Each with the link that has it. */
  addresses: Map<string, string | undefined>;
  /** The subnets of its own bridges, which no outside client is in. */
  podSubnets: string[];
  /** The addresses by which routing is asked about the probe's client. */
  clientsOf(probe: Probe): string[];
  /** Whether a bridge's or a device's chain sees the frames that this link has with that address. */
  meets(base: BaseChain, link: string, peer?: string): boolean;
  hairpinFault(turn: Hairpin): Stop | undefined;
}

export interface Probe {
  protocol: string;
  /** An unspecified one, such as 0.0.0.0, stands for an address of the node that no rule names. */
  address: string;
  port: number;
  /** The link that it comes in by. From `lo`, the host itself connects. */
  link: string;
  /** The client's address. Without one it is anybody's outside this node. */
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
  /** The link by which it was sent on. */
  outLink?: string;
}

/** Where operating systems take a client's port from. */
const CLIENT_PORTS: Value = { range: [32768n, 65535n] };
const NO_CLIENTS = {
  ipv4: ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3"],
  ipv6: ["::/127", "fe80::/10", "ff00::/8"],
};
const { SYN, ACK } = TCP_FLAGS;

/** Returns the function that follows a connection through these rules. */
export function followerOf(ruleset: Ruleset, host: Host): (probe: Probe) => TraceResult[] {
  const own = host.addresses;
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
          isLocal: own.has(address) || !isRoutable(address),
          link: own.get(address),
        };
  const outsider = (family: Family): Endpoint => {
    const never = [...NO_CLIENTS[family], ...own.keys(), ...host.podSubnets]
      .filter((cidr) => familyOf(cidr) === family)
      .map(rangeOf);
    return {
      address: { range: rangeOf(family === "ipv4" ? "0.0.0.0/0" : "::/0"), never },
      port: CLIENT_PORTS,
      isLocal: false,
    };
  };
  const outsiders = { ipv4: outsider("ipv4"), ipv6: outsider("ipv6") };

  return (probe) => {
    const from = probe.link === "lo" ? probe.address : probe.from;
    const client = from ? endpointAt(from, CLIENT_PORTS) : outsiders[familyOf(probe.address)];
    const family = familyOf(probe.address);
    const port = exactly(probe.port);
    const server =
      probe.address === UNSPECIFIED[family]
        ? { address: { ...outsiders[family].address, isUnnamed: true }, port, isLocal: true }
        : endpointAt(probe.address, port);
    return follow({ ruleset, chainsAt, endpointAt }, host, probe, client, server);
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
    // "Anybody" stands for the clients that are answered by the link that they come in on.
    hasReversePath: (!isFromHost && (!client.text || host.linkTo(client.text) === link)) || undefined,
    tcpFlags: SYN,
    mark: 0,
    ctMark: 0,
    ctState: "invalid",
    isDnat: false,
    isSnat: false,
    isReply: false,
  };
  type Leg = (branch: Branch) => Branch[];
  const through = (legs: Leg[], branch: Branch) =>
    legs.reduce((branches, leg) => merged(branches.flatMap((each) => (isOver(each) ? each : leg(each)))), [branch]);
  const on =
    (inLink: string, outLink: string): Leg =>
    (branch) => [{ ...branch, packet: { ...branch.packet, inLink, outLink } }];
  const needs =
    (setting: "forwarding" | "route_localnet", name: string): Leg =>
    (branch) => [
      host.isOn(setting, family, name)
        ? branch
        : ending(branch, "drop", sysctlStop(`net.${family}.conf.${name}.${setting}`, 0, 1).step),
    ];
  const hooks =
    (tracking: Tracking) =>
    (hook: Hook): Leg =>
    (branch) =>
      walkHook(walker, hook, branch, tracking);
  // A bridge's forward chain sees only frames between two of its ports.
  const frames =
    (name: string, peer?: string, staysOnLink = false): Leg =>
    (branch) => {
      const isMet = (base: BaseChain) =>
        seesFrames(base) && (base.hook !== "forward" || staysOnLink) && host.meets(base, name, peer);
      return walkFrames(walker, walker.ruleset.baseChains.filter(isMet), branch);
    };
  const forward = (at: ReturnType<typeof hooks>, from: string, to: string) => [
    on(from, to),
    at("forward"),
    on("", to),
    at("postrouting"),
  ];
  const onward = (at: ReturnType<typeof hooks>, to: string) =>
    isFromHost
      ? [...(isFromLoopback ? [needs("route_localnet", to)] : []), on("", to), at("postrouting")]
      : forward(at, link, to);

  /** The replies and the later packets. Their steps are shown only if they stop one. */
  function rest(first: Branch, connection: Connection, outLink: string): Branch[] {
    const { source, destination, isDnat, isSnat } = first.packet;
    if (isFromLoopback && !isSnat)
      return [
        ending(first, "drop", { place: "NAT", text: `no rule masquerades ${address}, so the pod cannot answer` }),
      ];
    const turn = outLink === link && probe.from && { link, client: probe.from, server: connection.server, isSnat };
    const fault = turn && host.hairpinFault(turn);
    if (fault) return [ending(first, fault.verdict, fault.step)];
    const packets = protocol === "tcp" ? [SYN | ACK, ACK, ACK] : [0];
    return packets.reduce<Branch[]>(
      (branches, tcpFlags, index) =>
        branches.flatMap((branch) => {
          if (isOver(branch)) return branch;
          const isReply = index % 2 === 0;
          const [early, late] = isReply ? [{ destination: client }, { source: server }] : [{ destination }, { source }];
          const at = hooks({
            state: { ctState: "established", ctMark: branch.packet.ctMark, isDnat, isSnat },
            translate: (hook) => (hook === "prerouting" || hook === "output" ? early : late),
          });
          const packet = {
            ...start,
            tcpFlags,
            isReply,
            // It comes in by the very link that the route to the pod has led out of.
            ...(isReply && {
              source: destination,
              destination: source,
              inLink: outLink,
              outLink: "",
              hasReversePath: true as const,
            }),
          };
          const back: Leg = (reply) => {
            const routed = routeToClient(host, connection, outLink, reply.packet.mark);
            if ("link" in routed) return through(forward(at, outLink, routed.link), reply);
            return [ending(reply, routed.verdict, routed.step)];
          };
          const legs = isReply
            ? [at("prerouting"), ...(isFromHost ? [at("input")] : [needs("forwarding", outLink), back])]
            : [at(isFromHost ? "output" : "prerouting"), ...onward(at, outLink)];
          const what = { place: "then", text: isReply ? "the reply" : "the client's next packet" };
          return through(legs, { ...branch, packet, steps: [...branch.steps, what] }).map((each) =>
            isOver(each)
              ? { ...each, packet: first.packet }
              : { ...each, steps: branch.steps, packet: { ...first.packet, ctMark: each.packet.ctMark } },
          );
        }),
      [first],
    );
  }

  const at = hooks({ state: { ctState: "new", ctMark: 0, isDnat: false, isSnat: false } });
  const arrived = through(isFromHost ? [at("output")] : [frames(link, probe.from), at("prerouting")], {
    packet: start,
    steps: [],
  });
  return arrived.flatMap((branch): TraceResult[] => {
    const { isLocal, text } = branch.packet.destination;
    if (isOver(branch)) return [resultOf(branch, "host")];
    if (isLocal) return through(isFromHost ? [] : [at("input")], branch).map((each) => resultOf(each, "host"));
    if (!text) return [resultOf(branch, "unknown")];
    const [refused] = isFromHost ? [] : needs("forwarding", link)(branch).filter(isOver);
    // A bridge that hands its packets to netfilter may take one back to another port without forwarding it.
    if (refused) return [resultOf(host.linkTo(text) === link ? { ...refused, verdict: "unknown" } : refused, "host")];
    const port = singlePortOf(branch.packet.destination);
    const connection = { clients: host.clientsOf(probe), inLink: link, protocol, server: text, port };
    const routed = routeToServer(host, connection, branch.packet.mark);
    if (!("link" in routed)) return [resultOf(ending(branch, routed.verdict, routed.step), "host")];
    return through([...onward(at, routed.link), frames(routed.link, text, routed.link === link)], branch)
      .flatMap((each) => (isOver(each) ? each : rest(each, connection, routed.link)))
      .map((each) => ({ ...resultOf(each, "forwarded"), outLink: routed.link }));
  });
}

/** `end` is where it gets unless it was stopped. */
function resultOf(
  { verdict, steps, doubt, dnat, packet: { destination } }: Branch,
  end: TraceResult["end"],
): TraceResult {
  return {
    end: verdict === "drop" ? "dropped" : verdict === "unknown" ? "unknown" : end,
    address: destination.text,
    port: singlePortOf(destination),
    steps,
    doubt,
    dnat,
  };
}
