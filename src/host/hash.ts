import { createHash } from "./bun.ts";

/** The leading hex digits of SHA-512, which is how the reference plugins name what they write. */
export const shortHash = (text: string, digits: number): string =>
  createHash("sha512").update(text).digest("hex").slice(0, digits);

/** The leading digits of SHA-256, in the base32 of RFC 4648. */
export function base32Hash(text: string, digits: number): string {
  const number = BigInt(`0x${createHash("sha256").update(text).digest("hex")}`);
  const digitAt = (place: number) =>
    "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[Number((number >> BigInt(251 - 5 * place)) & 31n)];
  return Array.from({ length: digits }, (_, place) => digitAt(place)).join("");
}
