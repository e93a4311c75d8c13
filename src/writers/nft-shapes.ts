// Schemas for the parts of a port rule that several writers share, as `nft -j` prints them.

import * as z from "zod/mini";
import { canonicalAddress, familyOf, joinHostPort } from "../cni/address.ts";
import type { NftListing } from "../netfilter/nft.ts";
import { portKey, type Rule } from "./rules.ts";

export const address = z.pipe(
  z.string().check(z.refine((text) => canonicalAddress(text) !== undefined)),
  z.transform((text) => canonicalAddress(text) ?? text),
);

export function match<Right extends z.ZodMiniType>(op: string, protocols: string[], field: string, right: Right) {
  const payload = z.strictObject({ protocol: z.enum(protocols), field: z.literal(field) });
  return z.strictObject({ match: z.strictObject({ op: z.literal(op), left: z.strictObject({ payload }), right }) });
}

export const IP = ["ip", "ip6"];
export const destination = match("==", IP, "daddr", address);
const port = match("==", ["tcp", "udp", "sctp"], "dport", z.int());
const dnat = z.strictObject({ dnat: z.strictObject({ family: z.optional(z.enum(IP)), addr: address, port: z.int() }) });
const anyHostDnat = z.tuple([port, dnat]);
const oneHostDnat = z.tuple([destination, port, dnat]);

const chainTarget = z.object({ target: z.string() });
const jumpOrGoto = z.partial(z.object({ jump: chainTarget, goto: chainTarget }));

export type NftShape = Omit<Rule, "chain" | "position"> & { address: string };

/** nft's keyword for the family of an address. */
export const ipKeyword = (text: string) => (familyOf(text) === "ipv6" ? "ip6" : "ip");

export function dnatShape(expr: unknown[]): NftShape | undefined {
  const [host, matched, target] = oneHostDnat.safeParse(expr).data ?? [
    undefined,
    ...(anyHostDnat.safeParse(expr).data ?? []),
  ];
  if (!matched || !target) return undefined;
  const { addr: address, port: containerPort } = target.dnat;
  const protocol = matched.match.left.payload.protocol;
  const hostPort = matched.match.right;
  const hostIP = host?.match.right;
  const prefix = hostIP ? `${ipKeyword(hostIP)} daddr ${hostIP} ` : "";
  return {
    role: "dnat",
    address,
    forward: { protocol, hostPort, hostIP, address, containerPort },
    ports: [portKey(protocol, hostPort)],
    text: `${prefix}${protocol} dport ${hostPort} dnat to ${joinHostPort(address, containerPort)}`,
  };
}

/** A message for each hook, for incoming and for local packets, that does not lead to the `wanted` chain. */
export function lackingHooks({ chains, rules }: NftListing, wanted: string): string[] {
  const leadsThere = (chain: string, depth = 0): boolean =>
    chain === wanted ||
    (rules.get(chain) ?? []).some(({ expr }) => {
      const { jump, goto } = jumpOrGoto.safeParse(expr.at(-1)).data ?? {};
      const next = (jump ?? goto)?.target;
      return next !== undefined && depth < chains.length && leadsThere(next, depth + 1);
    });
  // portmap 1.6.0 hooks in at input, and later ones at prerouting.
  return [["prerouting", "input"], ["output"]]
    .filter((hooks) => !chains.some(({ name, hook = "" }) => hooks.includes(hook) && leadsThere(name)))
    .map(([hook]) => `the ${hook} hook does not lead to ${wanted}`);
}
