import { createHash } from "./bun.ts";

/** The leading hex digits of SHA-512, which is how the reference plugins name what they write. */
export const shortHash = (text: string, digits: number): string =>
  createHash("sha512").update(text).digest("hex").slice(0, digits);
