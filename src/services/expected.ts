// What kube-proxy should have written for a Service. Where its versions differ, each of their answers is right.

import * as z from "zod/mini";
import { canonicalAddress, type Family, familyOf, familySchema, joinHostPort } from "../cni/address.ts";
import { type Infer, texts } from "../host/schema.ts";
import { addressesIn, clusterIpsOf, type Node, objectKey, type Service, type Slice } from "../kube/objects.ts";
import { CLIENTS, frontendKey } from "./rules.ts";

/** An address and port, or a node port, at which a Service takes connections. */
export const frontendSchema = () =>
  z.object({
    service: z.string(),
    /** As `name/protocol` or `number/protocol`. */
    port: z.string(),
    family: familySchema(),
    key: z.string(),
    kind: z.enum(["cluster IP", "node port", "external IP", "load balancer IP"]),
    /** For each kind of client, the sets of `address:port` that it may lead to. The first is what today's kube-proxy picks. */
    endpoints: z.record(z.enum(CLIENTS), z.array(texts())),
    isSticky: z.boolean(),
    /** Only some versions or settings write rules for it. */
    isOptional: z.boolean(),
  });
export type Frontend = Infer<typeof frontendSchema>;

interface ServiceEndpoint {
  target: string;
  isLocal: boolean;
  isReady: boolean;
  /** It is terminating, and still serves. */
  isDraining: boolean;
  hints: NonNullable<Slice["endpoints"]>[number]["hints"];
}

/** What this node's kube-proxy may leave out. */
export interface ProxyQuirks {
  /** It is older than 1.26, or of unknown age, and so may not fall back on terminating endpoints. */
  mayLackFallback: boolean;
  /** Its gate AllowServiceExternalIPs is off, or may be. */
  mayLackExternalIps: boolean;
}

const FALLBACK_SINCE = 26;
const EXTERNAL_IP_GATE_SINCE = 36;

/** Where kube-proxy does not answer, the kubelet's version stands in for its own. */
export function quirksOf(node: Node, proxy?: { minor?: number; servesExternalIps: boolean }): ProxyQuirks {
  const minor = proxy?.minor ?? node.kubeletMinor ?? 0;
  return {
    mayLackFallback: minor < FALLBACK_SINCE,
    mayLackExternalIps: proxy ? !proxy.servesExternalIps : minor >= EXTERNAL_IP_GATE_SINCE,
  };
}

export function frontendsOf(service: Service, slices: Slice[], node: Node, quirks: ProxyQuirks): Frontend[] {
  const { mayLackFallback, mayLackExternalIps } = quirks;
  const { spec, status } = service;
  const balancers = status?.loadBalancer?.ingress ?? [];
  return clusterIpsOf(service).flatMap((clusterIp) =>
    (spec.ports ?? []).flatMap(({ name, port, nodePort, protocol: written }) => {
      const family = familyOf(clusterIp);
      const protocol = written ?? "TCP";
      const readings = readingsOf(endpointsOf(slices, family, name ?? "", protocol, node.name));
      const cluster = readings.flatMap((endpoints) => clusterSets(endpoints, node, mayLackFallback));
      const local = readings.flatMap((endpoints) =>
        usable(
          endpoints.filter(({ isLocal }) => isLocal),
          mayLackFallback,
        ),
      );
      const internal = spec.internalTrafficPolicy === "Local" ? local : cluster;
      // Under the external policy Local, a connection from the node itself still goes to any endpoint.
      const external = { outside: spec.externalTrafficPolicy === "Local" ? local : cluster, node: cluster };

      const frontend = (kind: Frontend["kind"], address: string | undefined, isOptional = false): Frontend => ({
        service: objectKey(service),
        port: `${name || port}/${protocol.toLowerCase()}`,
        family,
        kind,
        isOptional,
        key: frontendKey(protocol.toLowerCase(), address ? port : (nodePort ?? 0), address),
        endpoints: kind === "cluster IP" ? { outside: internal, node: internal } : external,
        isSticky: spec.sessionAffinity === "ClientIP",
      });
      const inFamily = (addresses: Service["spec"]["externalIPs"]) =>
        addressesIn(addresses).filter((address) => familyOf(address) === family);
      return [
        frontend("cluster IP", clusterIp),
        ...(nodePort ? [frontend("node port", undefined)] : []),
        ...inFamily(spec.externalIPs).map((address) => frontend("external IP", address, mayLackExternalIps)),
        ...balancers.flatMap(({ ip, ipMode }) =>
          inFamily([ip ?? ""]).map((address) => frontend("load balancer IP", address, ipMode === "Proxy")),
        ),
      ];
    }),
  );
}

function endpointsOf(
  slices: Slice[],
  family: Family,
  portName: string,
  protocol: string,
  nodeName: string,
): ServiceEndpoint[] {
  return slices
    .filter(({ addressType }) => addressType.toLowerCase() === family)
    .flatMap(({ ports, endpoints }) => {
      const port = ports?.find((each) => each.name === portName && (each.protocol ?? "TCP") === protocol)?.port;
      return (port ? (endpoints ?? []) : []).flatMap(
        ({ addresses: [written = ""], conditions, hints, ...endpoint }) => {
          const address = canonicalAddress(written);
          if (!address || !port) return [];
          const isDraining = conditions?.serving !== false && conditions?.terminating === true;
          const target = joinHostPort(address, port);
          return {
            target,
            isLocal: endpoint.nodeName === nodeName,
            isReady: conditions?.ready !== false,
            isDraining,
            hints,
          };
        },
      );
    });
}

/** Of two slices that list one endpoint, a local copy wins, and otherwise either may. */
function readingsOf(endpoints: ServiceEndpoint[]): ServiceEndpoint[][] {
  const merged = (some: ServiceEndpoint[]) => [...new Map(some.map((each) => [each.target, each])).values()];
  if (merged(endpoints).length === endpoints.length) return [endpoints];
  const rankOf = ({ isReady, isDraining }: ServiceEndpoint) => (isReady ? 2 : Number(isDraining));
  const preferring = (sign: number) =>
    merged(endpoints.toSorted((a, b) => Number(a.isLocal) - Number(b.isLocal) || sign * (rankOf(a) - rankOf(b))));
  return [preferring(1), preferring(-1)];
}

const targetsOf = (endpoints: ServiceEndpoint[]) => endpoints.map(({ target }) => target);

/** The ready ones, or if there is none, those that are draining. */
function usable(endpoints: ServiceEndpoint[], mayLackFallback: boolean): string[][] {
  const ready = endpoints.filter(({ isReady }) => isReady);
  if (ready.length > 0) return [targetsOf(ready)];
  return [targetsOf(endpoints.filter(({ isDraining }) => isDraining)), ...(mayLackFallback ? [[]] : [])];
}

/** Whether hints are obeyed depends on the version, its gates and an annotation, so with and without them are both right. */
function clusterSets(endpoints: ServiceEndpoint[], { name, zone }: Node, mayLackFallback: boolean): string[][] {
  const ready = endpoints.filter(({ isReady }) => isReady);
  const hintedFor = (kind: "forNodes" | "forZones", here?: string) => {
    if (!ready.every(({ hints }) => hints?.[kind]?.length)) return [];
    const chosen = ready.filter(({ hints }) => hints?.[kind]?.some((hint) => hint.name === here));
    return chosen.length > 0 ? [targetsOf(chosen)] : [];
  };
  return [...hintedFor("forNodes", name), ...hintedFor("forZones", zone), ...usable(endpoints, mayLackFallback)];
}
