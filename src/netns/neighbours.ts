// Reads the neighbour table, which ARP and IPv6 neighbour discovery fill, over rtnetlink(7).

import * as z from "zod/mini";
import { addressFrom, addressSchema } from "../cni/address.ts";
import { withDescriptor } from "../host/files.ts";
import { int32 } from "../host/libc.ts";
import { attribute, attributesIn, dump } from "../host/netlink.ts";
import type { Infer } from "../host/schema.ts";
import { macFrom, openRtnetlink } from "./links.ts";

const RTM_GETNEIGH = 30;
const NDMSG_BYTES = 12;
const NDA = { dst: 1, lladdr: 2, ifindex: 8 };
const NUD_PERMANENT = 0x80;
const AF_INET = 2;
const AF_INET6 = 10;

export const neighbourSchema = () => z.object({ address: addressSchema(), mac: z.string(), isPermanent: z.boolean() });
export type Neighbour = Infer<typeof neighbourSchema>;

/** The entries of one link that have a MAC address. */
export function neighboursOn(socket: number, linkIndex: number): Neighbour[] {
  const entries = dump(socket, RTM_GETNEIGH, [Buffer.alloc(NDMSG_BYTES), attribute(NDA.ifindex, int32(linkIndex))]);
  return entries.flatMap((entry) => {
    const [address, mac] = attributesIn(entry, NDMSG_BYTES, [NDA.dst, NDA.lladdr]);
    const isWanted = [AF_INET, AF_INET6].includes(entry.readUInt8()) && entry.readInt32LE(4) === linkIndex;
    const isPermanent = (entry.readUInt16LE(8) & NUD_PERMANENT) !== 0;
    return isWanted && address && mac ? { address: addressFrom(address), mac: macFrom(mac), isPermanent } : [];
  });
}

/** The node's entry for an address, unless it has this MAC. So the expiry of a correct entry starts no full round. */
export const readWrongNeighbour = (linkIndex: number, address: string, mac: string): Neighbour | undefined =>
  withDescriptor(openRtnetlink(), (socket) => neighboursOn(socket, linkIndex)).find(
    (entry) => entry.address === address && entry.mac !== mac,
  );
