import * as z from "zod/mini";
import { type Infer, maybeText } from "../host/schema.ts";
import { canonicalCidr, cidrSchema } from "./address.ts";

/** What `ledger` takes from the result of the plugins before it. */
export const resultSummarySchema = () =>
  z.object({ cidrs: z.array(cidrSchema()), hostLink: maybeText(), sandboxPath: maybeText() });
export type ResultSummary = Infer<typeof resultSummarySchema>;

// Go writes a nil slice as `null`.
export const wireResult = z.object({
  interfaces: z.nullish(z.array(z.object({ name: z.nullish(z.string()), sandbox: z.nullish(z.string()) }))),
  ips: z.nullish(z.array(z.object({ address: z.nullish(z.string()), interface: z.nullish(z.number()) }))),
});

export function summarizeResult(result: z.output<typeof wireResult>, ifname: string): ResultSummary {
  const interfaces = result.interfaces ?? [];
  const ips = result.ips ?? [];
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
