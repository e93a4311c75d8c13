import { type NftItems, type NftListing, type NftRule, nftListingOf } from "../../../netfilter/nft-listing.ts";
import type { Shape } from "../../nft-shapes.ts";
import { shapeOf } from "./shapes.ts";

export interface ListedRule extends NftRule {
  text: string;
  shape?: Shape;
}

export type Listing = NftListing<ListedRule>;

export function listingOf(items: NftItems): Listing {
  const { chains, rules } = nftListingOf(items);
  return { chains, rules: new Map([...rules].map(([chain, own]) => [chain, own.map(recognised)])) };
}

function recognised(rule: NftRule): ListedRule {
  const shape = rule.comment === undefined ? undefined : shapeOf(rule.chain, rule.expr, rule.comment);
  return { ...rule, shape, text: shape?.text ?? JSON.stringify(rule.expr) };
}
