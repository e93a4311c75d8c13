// What the schemas of a saved snapshot are built from. Each is a codec, so one description checks a file that is read, and
// picks what is written: a field that no schema names never leaves the node.

import * as z from "zod/mini";
import { FAMILIES } from "../../cni/address.ts";
import { failed, type Reading, succeeded } from "../../host/failure.ts";
import { BACKENDS } from "../../store/record.ts";

/** Must name every field of the type, so that one which is added there is not left out here unnoticed. */
export const shapeOf = <Type>(shape: { [Key in keyof Required<Type>]: z.ZodMiniType<Type[Key]> }) =>
  z.object(shape) as unknown as z.ZodMiniType<Type>;

export const text = z.string();
export const texts = z.array(text);
export const maybeText = z.optional(text);
export const maybeInt = z.optional(z.int());
export const maybeNumber = z.optional(z.number());
export const maybeFlag = z.optional(z.boolean());
export const family = z.enum(FAMILIES);
export const backend = z.enum(BACKENDS);

/** A reading that is absent from the file counts as skipped. */
export function readingOf<Value>(value: z.ZodMiniType<Value>): z.ZodMiniType<Reading<Value>> {
  const saved = z.discriminatedUnion("state", [
    z.object({ state: z.literal("read"), value }),
    z.object({ state: z.literal("failed"), why: text }),
    z.object({ state: z.literal("skipped") }),
  ]);
  return z.codec(z.prefault(saved, { state: "skipped" }), z.custom<Reading<Value>>(), {
    decode(reading) {
      if (reading.state === "skipped") return undefined;
      return reading.state === "read" ? succeeded(reading.value) : failed(reading.why);
    },
    encode(reading) {
      if (!reading) return { state: "skipped" } as const;
      return reading.ok
        ? { state: "read" as const, value: reading.value }
        : { state: "failed" as const, why: reading.error.message };
    },
  });
}

export const mapOf = <Value>(value: z.ZodMiniType<Value>) =>
  z.codec(z.array(z.tuple([text, z.unknown()])), z.map(text, value), {
    decode: (entries) => new Map(entries),
    encode: (map) => [...map],
  });

export const textSet = z.codec(texts, z.set(text), { decode: (items) => new Set(items), encode: (set) => [...set] });

export const bigNumber = z.codec(text.check(z.regex(/^\d{1,39}$/)), z.bigint(), { decode: BigInt, encode: String });

/** Text that is not saved. */
export const withheld = z.codec(text, text, { decode: () => "", encode: () => "" });
