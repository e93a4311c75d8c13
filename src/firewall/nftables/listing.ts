import * as z from "zod/mini";
import { decode } from "../../cni/schema.ts";
import { type Shape, shapeOf } from "./shapes.ts";

const chain = z.object({ name: z.string(), hook: z.optional(z.string()) });
const rule = z.object({
  chain: z.string(),
  handle: z.int(),
  comment: z.optional(z.string()),
  expr: z.array(z.unknown()),
});
const document = z.object({
  nftables: z.array(z.object({ chain: z.optional(chain), rule: z.optional(rule) })),
});

export interface ListedRule extends z.output<typeof rule> {
  text: string;
  shape?: Shape;
}

export interface Listing {
  chains: z.output<typeof chain>[];
  /** By chain, in order. */
  rules: Map<string, ListedRule[]>;
}

/** Reads the output of `nft -j list`. */
export function parseListing(json: string): Listing {
  const items = decode(document, json).nftables;
  const rules = items.flatMap(({ rule }) => {
    if (!rule) return [];
    const shape = rule.comment === undefined ? undefined : shapeOf(rule.chain, rule.expr, rule.comment);
    return [{ ...rule, shape, text: shape?.text ?? JSON.stringify(rule.expr) }];
  });
  return {
    chains: items.flatMap((item) => item.chain ?? []),
    rules: Map.groupBy(rules, ({ chain }) => chain),
  };
}
