// Every rule shape that portmap (since 1.6) and ipMasq write to nftables, as `nft -j` prints it.

import * as z from "zod/mini";
import { HOST_IP_CHAIN } from "../../../cni/rule-names.ts";
import { address, destination, dnatShape, IP, ip, match, type Shape } from "../../nft-shapes.ts";

export const DNAT_CHAINS = [HOST_IP_CHAIN, "hostports"];
export const MASQUERADE_CHAIN = "masq_checks";

const subnet = z.strictObject({ prefix: z.strictObject({ addr: address, len: z.int() }) });
const source = match("==", IP, "saddr", address);
/** What `masqAll` matches after portmap 1.9.1. */
const anySource = match(
  "==",
  IP,
  "saddr",
  z.strictObject({ prefix: z.strictObject({ addr: address, len: z.literal(0) }) }),
);
const masquerade = z.strictObject({ masquerade: z.null() });

const hairpin = z.tuple([z.union([source, anySource]), destination, masquerade]);
const outbound = z.tuple([source, match("!=", IP, "daddr", z.union([subnet, address])), masquerade]);

/** Undefined unless a plugin writes such a rule to that chain. `text` is the rule in nft's own syntax. */
export function shapeOf(chain: string, expr: unknown[], comment: string): Shape | undefined {
  const shape = DNAT_CHAINS.includes(chain) ? dnatShape(expr) : masqueradeShape(chain, expr);
  return shape && { ...shape, text: `${shape.text} comment ${JSON.stringify(comment)}`, json: { comment, expr } };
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
