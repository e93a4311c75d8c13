import * as z from "zod/mini";
import { decode } from "../cni/schema.ts";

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

export type NftRule = z.output<typeof rule>;

export interface NftListing<Rule = NftRule> {
  chains: z.output<typeof chain>[];
  /** By chain, in order. */
  rules: Map<string, Rule[]>;
}

/** Reads the output of `nft -j list`. */
export function parseNftListing(json: string): NftListing {
  const items = decode(document, json).nftables;
  return {
    chains: items.flatMap((item) => item.chain ?? []),
    rules: Map.groupBy(
      items.flatMap((item) => item.rule ?? []),
      ({ chain }) => chain,
    ),
  };
}
