import * as z from "zod/mini";
import { canonicalCidr } from "./address.ts";
import { goList } from "./schema.ts";

/** What `ledger` takes from the result of the plugins before it. */
export interface ResultSummary {
  cidrs: string[];
  hostLink?: string;
  sandboxPath?: string;
}

export const wireResult = z.object({
  interfaces: goList(z.object({ name: z.nullish(z.string()), sandbox: z.nullish(z.string()) })),
  ips: goList(z.object({ address: z.nullish(z.string()), interface: z.nullish(z.int()) })),
});

export function summarizeResult({ interfaces, ips }: z.output<typeof wireResult>, ifname: string): ResultSummary {
  const podSide = interfaces.findIndex((link) => link.sandbox);
  // The veth stands just before the pod's interface: after the bridge, and before any ifb that bandwidth adds.
  const hostSide = podSide === -1 ? interfaces.find((link) => link.name !== ifname) : interfaces[podSide - 1];
  // portmap's own choice: an address counts unless it is pinned to another interface.
  const isPodAddress = (index = -1) => (interfaces[index]?.name ?? ifname) === ifname;
  return {
    cidrs: ips
      .filter((ip) => isPodAddress(ip.interface ?? undefined))
      .flatMap((ip) => canonicalCidr(ip.address ?? "") ?? []),
    hostLink: hostSide?.name || undefined,
    sandboxPath: interfaces[podSide]?.sandbox ?? undefined,
  };
}
