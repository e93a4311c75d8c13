import { listingReader } from "../../src/netfilter/iptables/listing.ts";

export function parseListing(text) {
  const reader = listingReader();
  reader.read(text);
  return reader.end().listing;
}
