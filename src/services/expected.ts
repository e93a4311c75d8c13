// What kube-proxy should have written for a Service. Where its versions differ, the result of any version is accepted.

import * as z from "zod/mini";
import { canonicalAddress, type Family, familyOf, familySchema, joinHostPort } from "../cni/address.ts";
import { type Infer, texts } from "../host/schema.ts";
import { addressesIn, clusterIpsOf, type Node, objectKey, type Service, type Slice } from "../kube/objects.ts";
import { CLIENTS, frontendKey } from "./rules.ts";

/** Minor versions of Kubernetes. */
const FALLBACK_SINCE = 26;
const EXTERNAL_IP_GATE_SINCE = 36;

/** An address and port, or a node port, at which a Service takes connections. */
export const frontendSchema = () =>
  z.object({
    service: z.string(),
    /** As `name/protocol` or `number/protocol`. */
    port: z.string(),
    family: familySchema(),
    key: z.string(),
    kind: z.enum(["cluster IP", "node port", "external IP", "load balancer IP"]),
    /** For each kind of client, the valid sets of endpoints, as `address:port`. Current kube-proxy picks the first. */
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
  /** The endpoint is terminating but still serving. */
  isDraining: boolean;
  hints: NonNullable<Slice["endpoints"]>[number]["hints"];
}

/** What this node's kube-proxy may leave out. */
export interface ProxyQuirks {
  /** kube-proxy is older than 1.26 or its version is unknown, so it may not fall back to terminating endpoints. */
  mayLackFallback: boolean;
  /** The feature gate AllowServiceExternalIPs is off, or may be off. */
  mayLackExternalIps: boolean;
}

/** If kube-proxy does not answer, it is assumed to have the kubelet's version. */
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
    (spec.ports ?? []).flatMap(({ name, port, nodePort, protocol: declaredProtocol }) => {
      const family = familyOf(clusterIp);
      const protocol = declaredProtocol ?? "TCP";
      const variants = resolveDuplicates(endpointsOf(slices, family, name ?? "", protocol, node.name));
      const cluster = variants.flatMap((endpoints) => clusterSets(endpoints, node, mayLackFallback));
      const local = variants.flatMap((endpoints) =>
        usableSets(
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
      if (!port) return [];
      return (endpoints ?? []).flatMap(({ addresses: [rawAddress = ""], conditions, hints, ...endpoint }) => {
        const address = canonicalAddress(rawAddress);
        if (!address) return [];
        return {
          target: joinHostPort(address, port),
          isLocal: endpoint.nodeName === nodeName,
          isReady: conditions?.ready !== false,
          isDraining: conditions?.serving !== false && conditions?.terminating === true,
          hints,
        };
      });
    });
}

/**
 * If two slices list the same endpoint, kube-proxy prefers a local copy, and otherwise may use either. Returns the
 * endpoint lists that can result.
 */
function resolveDuplicates(endpoints: ServiceEndpoint[]): ServiceEndpoint[][] {
  const deduplicated = (list: ServiceEndpoint[]) => [...new Map(list.map((each) => [each.target, each])).values()];
  if (deduplicated(endpoints).length === endpoints.length) return [endpoints];
  const rankOf = ({ isReady, isDraining }: ServiceEndpoint) => (isReady ? 2 : Number(isDraining));
  const preferring = (sign: number) =>
    deduplicated(endpoints.toSorted((a, b) => Number(a.isLocal) - Number(b.isLocal) || sign * (rankOf(a) - rankOf(b))));
  return [preferring(1), preferring(-1)];
}

const targetsOf = (endpoints: ServiceEndpoint[]) => endpoints.map(({ target }) => target);

/** The valid sets: the ready endpoints, or the draining endpoints if none is ready. */
function usableSets(endpoints: ServiceEndpoint[], mayLackFallback: boolean): string[][] {
  const ready = endpoints.filter(({ isReady }) => isReady);
  if (ready.length > 0) return [targetsOf(ready)];
  return [targetsOf(endpoints.filter(({ isDraining }) => isDraining)), ...(mayLackFallback ? [[]] : [])];
}

/**
 * Whether kube-proxy obeys topology hints depends on its version, its feature gates and an annotation. So the sets with
 * and without hints are all valid.
 */
function clusterSets(endpoints: ServiceEndpoint[], { name, zone }: Node, mayLackFallback: boolean): string[][] {
  const ready = endpoints.filter(({ isReady }) => isReady);
  const hintedFor = (kind: "forNodes" | "forZones", here?: string) => {
    if (!ready.every(({ hints }) => hints?.[kind]?.length)) return [];
    const chosen = ready.filter(({ hints }) => hints?.[kind]?.some((hint) => hint.name === here));
    return chosen.length > 0 ? [targetsOf(chosen)] : [];
  };
  return [...hintedFor("forNodes", name), ...hintedFor("forZones", zone), ...usableSets(endpoints, mayLackFallback)];
}
