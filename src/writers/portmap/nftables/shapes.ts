// Every rule shape that portmap (since 1.6) and ipMasq write to nftables, as `nft -j` prints it.

import * as z from "zod/mini";
import { canonicalAddress, familyOf, joinHostPort } from "../../../cni/address.ts";
import { HOST_IP_CHAIN, portKey, type Rule } from "../../rules.ts";

export const DNAT_CHAINS = [HOST_IP_CHAIN, "hostports"];
export const MASQUERADE_CHAIN = "masq_checks";

const address = z.pipe(
  z.string().check(z.refine((text) => canonicalAddress(text) !== undefined)),
  z.transform((text) => canonicalAddress(text) ?? text),
);

function match<Right extends z.ZodMiniType>(op: string, protocols: string[], field: string, right: Right) {
  const payload = z.strictObject({ protocol: z.enum(protocols), field: z.literal(field) });
  return z.strictObject({ match: z.strictObject({ op: z.literal(op), left: z.strictObject({ payload }), right }) });
}

const IP = ["ip", "ip6"];
const destination = match("==", IP, "daddr", address);
const subnet = z.strictObject({ prefix: z.strictObject({ addr: address, len: z.int() }) });
const source = match("==", IP, "saddr", address);
/** What `masqAll` matches after portmap 1.9.1. */
const anySource = match(
  "==",
  IP,
  "saddr",
  z.strictObject({ prefix: z.strictObject({ addr: address, len: z.literal(0) }) }),
);
const port = match("==", ["tcp", "udp", "sctp"], "dport", z.int());
const dnat = z.strictObject({ dnat: z.strictObject({ family: z.optional(z.enum(IP)), addr: address, port: z.int() }) });
const masquerade = z.strictObject({ masquerade: z.null() });

const anyHostDnat = z.tuple([port, dnat]);
const oneHostDnat = z.tuple([destination, port, dnat]);
const hairpin = z.tuple([z.union([source, anySource]), destination, masquerade]);
const outbound = z.tuple([source, match("!=", IP, "daddr", z.union([subnet, address])), masquerade]);

export type Shape = Omit<Rule, "chain" | "position"> & { address: string };

/** Undefined unless a plugin writes such a rule to that chain. `text` is the rule in nft's own syntax. */
export function shapeOf(chain: string, expr: unknown[], comment: string): Shape | undefined {
  const shape = DNAT_CHAINS.includes(chain) ? dnatShape(expr) : masqueradeShape(chain, expr);
  return shape && { ...shape, text: `${shape.text} comment ${JSON.stringify(comment)}`, json: { comment, expr } };
}

const ip = (of: string) => (familyOf(of) === "ipv6" ? "ip6" : "ip");

function dnatShape(expr: unknown[]): Shape | undefined {
  const [host, matched, target] = oneHostDnat.safeParse(expr).data ?? [
    undefined,
    ...(anyHostDnat.safeParse(expr).data ?? []),
  ];
  if (!matched || !target) return undefined;
  const { addr: address, port: containerPort } = target.dnat;
  const protocol = matched.match.left.payload.protocol;
  const hostPort = matched.match.right;
  const hostIP = host?.match.right;
  const prefix = hostIP ? `${ip(hostIP)} daddr ${hostIP} ` : "";
  return {
    role: "dnat",
    address,
    forward: { protocol, hostPort, hostIP, address, containerPort },
    ports: [portKey(protocol, hostPort)],
    text: `${prefix}${protocol} dport ${hostPort} dnat to ${joinHostPort(address, containerPort)}`,
  };
}

function masqueradeShape(chain: string, expr: unknown[]): Shape | undefined {
  const isOutbound = chain === MASQUERADE_CHAIN;
  if (!isOutbound && chain !== "masquerading") return undefined;
  const [from, to] = (isOutbound ? outbound : hairpin).safeParse(expr).data ?? [];
  if (!from || !to) return undefined;
  const written = (right: z.output<typeof subnet> | string) =>
    typeof right === "string" ? right : `${right.prefix.addr}/${right.prefix.len}`;
  const saddr = written(from.match.right);
  const daddr = written(to.match.right);
  const text = `${ip(saddr)} saddr ${saddr} ${ip(saddr)} daddr ${isOutbound ? "!= " : ""}${daddr} masquerade`;
  return { role: "helper", address: isOutbound ? saddr : daddr, text };
}
