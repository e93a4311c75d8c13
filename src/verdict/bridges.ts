import { inSubnets } from "../cni/address.ts";
import { once } from "../host/collections.ts";
import type { Netns } from "../netns/netns.ts";
import type { Indexes } from "./indexes.ts";

export interface Bridge {
  index: number;
  /** Whether an address lies in one of its subnets. */
  serves(address: string): boolean;
  /** Then whatever answers on it is in a namespace that the search by veth has read. */
  hasOnlyVeths: boolean;
}

export interface Bridges {
  /** The bridge to which the host sends packets for this address, if just one has it in its subnets. */
  bridgeFor(address: string): Bridge | undefined;
  /** The namespaces that show no address of this bridge's subnets, or without a bridge none at all. */
  withoutAddressOn(bridge?: Bridge): Netns[];
}

export function bridgesOf({ links, view, namespaces }: Indexes): Bridges {
  const bridges = once(() =>
    links
      .filter(({ kind }) => kind === "bridge")
      .map(({ index }): Bridge => {
        const own = view?.hostAddresses.filter(({ linkIndex }) => linkIndex === index) ?? [];
        return {
          index,
          serves: inSubnets(own.map(({ address, prefixLength }) => `${address}/${prefixLength}`)),
          hasOnlyVeths: links.every(({ master, peerNetnsId }) => master !== index || peerNetnsId !== undefined),
        };
      }),
  );
  const bare = new Map<Bridge | undefined, Netns[]>();
  return {
    bridgeFor(address) {
      const [only, ...more] = bridges().filter(({ serves }) => serves(address));
      return more.length === 0 ? only : undefined;
    },
    withoutAddressOn(bridge) {
      const isBare = ({ addresses }: Netns) => !addresses.some(({ address }) => bridge?.serves(address) ?? true);
      const found = bare.get(bridge) ?? namespaces.filter(isBare);
      bare.set(bridge, found);
      return found;
    },
  };
}
