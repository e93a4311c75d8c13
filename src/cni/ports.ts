// Port mappings as the runtime asks for them, and forwards, which are the DNAT rules that a mapping results in.

import * as z from "zod/mini";
import { distinct, indexBy, once } from "../host/collections.ts";
import type { Infer } from "../host/schema.ts";
import { nullableList, nullableText } from "../host/schema.ts";
import { abridge } from "../host/text.ts";
import {
  addressSchema,
  canonicalAddress,
  FAMILIES,
  familyOf,
  isUnspecified,
  joinHostPort,
  withoutPrefix,
} from "./address.ts";

export const hostPortSchema = () =>
  z.object({ protocol: z.string(), hostPort: z.int(), hostIP: z.optional(addressSchema()) });
export type HostPort = Infer<typeof hostPortSchema>;

/** What the runtime asked for. */
export const mappingSchema = once(() => z.object({ ...hostPortSchema().shape, containerPort: z.int() }));
export type PortMapping = Infer<typeof mappingSchema>;

/** What one DNAT rule does: a mapping bound to one address of the pod. */
export const forwardSchema = () => z.object({ ...mappingSchema().shape, address: addressSchema() });
export type Forward = Infer<typeof forwardSchema>;

/** Built on first use, because most pods have no ports. */
const wireMapping = z.lazy(() => {
  const port = z
    .number()
    .check(z.refine((number) => Number.isInteger(number) && number >= 0 && number <= 65535, "is not a port"));
  // Go matches JSON keys in any case, and containerd, nerdctl and Nomad do capitalise these.
  const lowerCaseKeys = z.transform((entry: unknown) =>
    Object.fromEntries(Object.entries(entry ?? {}).map(([key, value]) => [key.toLowerCase(), value])),
  );
  return z.pipe(
    lowerCaseKeys,
    z.object({ hostport: port, containerport: port, protocol: nullableText(), hostip: nullableText() }),
  );
});

export const wireMappings = nullableList(wireMapping);

export function mappingsFrom(entries: z.output<typeof wireMappings>): PortMapping[] {
  return (entries ?? [])
    .filter((entry) => entry.hostport > 0)
    .map((entry) => ({
      protocol: entry.protocol?.toLowerCase() || "tcp",
      hostPort: entry.hostport,
      containerPort: entry.containerport,
      hostIP: entry.hostip ? canonicalAddress(entry.hostip) : undefined,
    }));
}

/** The DNAT rules that portmap writes: every mapping, to the first address of each family that it applies to. */
export function expectedForwards(mappings: PortMapping[], cidrs: string[]): Forward[] {
  return FAMILIES.flatMap((family) => {
    const address = cidrs.map(withoutPrefix).find((candidate) => familyOf(candidate) === family);
    if (!address) return [];
    return mappings
      .filter(({ hostIP }) => !hostIP || familyOf(hostIP) === family)
      .map((mapping) => ({ ...mapping, hostIP: specific(mapping.hostIP), address }));
  });
}

const specific = (hostIP?: string) => (isUnspecified(hostIP) ? undefined : hostIP);

/** The mappings that would give these rules. */
export function mappingsOf(forwards: PortMapping[]): PortMapping[] {
  const mappings = forwards.map(({ protocol, hostPort, containerPort, hostIP }) => ({
    protocol,
    hostPort,
    containerPort,
    hostIP,
  }));
  return [...new Map(mappings.map((mapping) => [JSON.stringify(mapping), mapping])).values()];
}

/**
 * A UDP or SCTP peer keeps its source port, so conntrack keeps its first NAT decision. A TCP client uses a new port.
 */
export const hasStickyFlows = ({ protocol }: HostPort): boolean => protocol === "udp" || protocol === "sctp";

/** Whether one packet can match both. */
export const overlap = (a: Forward, b: Forward): boolean =>
  sharePackets(a, b) && familyOf(a.address) === familyOf(b.address);

/** Whether one packet can match both ports. They may be of either family. */
export const sharePackets = (a: HostPort, b: HostPort): boolean =>
  a.hostPort === b.hostPort && a.protocol === b.protocol && (!a.hostIP || !b.hostIP || a.hostIP === b.hostIP);

/** Returns a function that finds the items whose forwards overlap a given forward. */
export function overlapping<Item>(items: Item[], forwardOf: (item: Item) => Forward): (forward: Forward) => Item[] {
  const onPort = indexBy(items, (item) => [forwardOf(item).hostPort]);
  return (forward) => onPort(forward.hostPort).filter((item) => overlap(forwardOf(item), forward));
}

export function describePort({ hostIP, hostPort, protocol }: HostPort): string {
  return `${hostIP ? joinHostPort(hostIP, hostPort) : hostPort}/${protocol}`;
}

export const describePorts = (ports: HostPort[]): string => abridge(distinct(ports.map(describePort)), 4, ", ");

export function describeForward(forward: Forward): string {
  return `${describePort(forward)} -> ${joinHostPort(forward.address, forward.containerPort)}`;
}

export function forwardsMissing(wanted: Forward[], present: Forward[]): Forward[] {
  const found = new Set(present.map(describeForward));
  return wanted.filter((forward) => !found.has(describeForward(forward)));
}

export const PROTOCOL_NUMBERS: Record<string, number> = { tcp: 6, udp: 17, sctp: 132 };
