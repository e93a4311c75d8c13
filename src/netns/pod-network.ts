// Enters a pod's namespace to read what decides the path of its replies.

import { fstatSync } from "node:fs";
import * as z from "zod/mini";
import {
  addressAt,
  addressSchema,
  cidrSchema,
  type Family,
  familyOf,
  longestPrefixIn,
  rangeOf,
  UNSPECIFIED,
} from "../cni/address.ts";
import { distinctBy } from "../host/collections.ts";
import { attempt } from "../host/failure.ts";
import { withDescriptor } from "../host/files.ts";
import { type Infer, maybeInt } from "../host/schema.ts";
import { addressesOn } from "./addresses.ts";
import { openNetns, withSocketIn } from "./enter.ts";
import { linksOn } from "./links.ts";
import { neighbourSchema, neighboursOn } from "./neighbours.ts";
import { linkSchema } from "./netns.ts";
import { routeOn, routeSelectorsOn, selectsOnTransport } from "./routes.ts";

/** Each prefix costs one route lookup. A pod with more is a router, and its routes are not read. */
const MAX_PREFIXES = 500;

const podNetworkSchema = () =>
  z.object({
    links: z.array(linkSchema()),
    /** The link that has the address. */
    linkIndex: z.int(),
    /** How a packet from the address leaves, by the longest prefix of its destination. No link means no route. */
    routes: z.array(
      z.object({
        prefix: cidrSchema(),
        linkIndex: maybeInt(),
        gateway: z.optional(addressSchema()),
        /** A packet whose source address is not set yet takes another route. */
        dependsOnSource: z.boolean(),
      }),
    ),
    /** The routes are those of a packet without a mark. A firewall in the pod may set one that an `ip rule` selects. */
    isRoutedByMark: z.boolean(),
    /** An `ip rule` selects on the protocol or a port, so a reply may take another route. */
    isRoutedByPort: z.boolean(),
    permanentNeighbours: z.array(neighbourSchema()),
  });
export type PodNetwork = Infer<typeof podNetworkSchema>;

/** The network, or why it could not be read. */
export const podNetworkReadingSchema = () => z.union([podNetworkSchema(), z.string()]);

/** `path` must lead to the namespace with this inode, in which the pod has `address`. */
export function readPodNetwork(path: string, inode: number, address: string): PodNetwork | string {
  const network = attempt(() =>
    withDescriptor(openNetns(path), (netns) => {
      if (fstatSync(netns).ino !== inode) throw new Error(`${path} is now another namespace`);
      return withSocketIn(netns, (socket) => networkOn(socket, address));
    }),
  );
  return network.ok ? network.value : network.error.message;
}

function networkOn(socket: number, source: string): PodNetwork {
  const { linkIndex } = addressesOn(socket, () => 0).find(({ address }) => address === source) ?? {};
  if (!linkIndex) throw new Error(`it no longer has ${source}`);
  const selectors = routeSelectorsOn(socket);
  const prefixes = selectors.prefixes.filter((prefix) => familyOf(prefix) === familyOf(source));
  if (prefixes.length > MAX_PREFIXES) throw new Error(`it has more than ${MAX_PREFIXES} routes`);
  return {
    links: linksOn(socket),
    linkIndex,
    routes: sampleOfEach(prefixes, familyOf(source)).map(({ prefix, address }) => {
      const route = routeOn(socket, address, { source });
      const unbound = routeOn(socket, address);
      const dependsOnSource = route?.linkIndex !== unbound?.linkIndex || route?.gateway !== unbound?.gateway;
      return { prefix, linkIndex: route?.linkIndex, gateway: route?.gateway, dependsOnSource };
    }),
    isRoutedByMark: selectors.marks.length > 0,
    isRoutedByPort: selectsOnTransport(socket),
    permanentNeighbours: neighboursOn(socket, linkIndex).filter(({ isPermanent }) => isPermanent),
  };
}

/** One address for which each prefix is the longest. If there is one, it begins a prefix or follows the end of one. */
function sampleOfEach(named: string[], family: Family): { prefix: string; address: string }[] {
  const everything = `${UNSPECIFIED[family]}/0`;
  const prefixes = [everything, ...named];
  const [, lastAddress] = rangeOf(everything);
  const prefixOf = longestPrefixIn(prefixes);
  const samples = prefixes
    .map(rangeOf)
    .flatMap(([start, end]) => (end < lastAddress ? [start, end + 1n] : [start]))
    .map((number) => addressAt(number, family))
    .map((address) => ({ prefix: prefixOf(address), address }));
  return distinctBy(samples, ({ prefix }) => prefix);
}
