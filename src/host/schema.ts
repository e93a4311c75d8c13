// Helpers for zod. Each schema is declared as a function, and its type is derived from that function. A plugin call
// needs few of the schemas, and so does not pay to build the rest. A schema that many others include is built `once`.

import * as z from "zod/mini";
import { once } from "./collections.ts";
import { failed, messageOf, type Reading, succeeded } from "./failure.ts";

export type Infer<Schema extends () => z.ZodMiniType> = z.output<ReturnType<Schema>>;

export const texts = once(() => z.array(z.string()));
export const maybeText = once(() => z.optional(z.string()));
export const maybeInt = once(() => z.optional(z.int()));
export const maybeNumber = once(() => z.optional(z.number()));
export const maybeFlag = once(() => z.optional(z.boolean()));

// Go writes an unset field as null, or leaves it out.
export const nullableText = once(() => z.nullish(z.string()));
export const nullableList = <Item extends z.ZodMiniType>(item: Item) => z.nullish(z.array(item));

// The codecs below convert between the JSON of a snapshot file and the program's own types.

export const mapOf = <Value>(value: z.ZodMiniType<Value>) =>
  z.codec(z.array(z.tuple([z.string(), z.unknown()])), z.map(z.string(), value), {
    decode: (entries) => new Map(entries),
    encode: (map) => [...map],
  });

export const textSet = () =>
  z.codec(texts(), z.set(z.string()), { decode: (items) => new Set(items), encode: (set) => [...set] });

export const bigNumber = () =>
  z.codec(z.string().check(z.regex(/^\d{1,39}$/)), z.bigint(), { decode: BigInt, encode: String });

/** Text that may hold a secret, and is saved as empty. */
export const unsavedText = () => z.codec(z.string(), z.string(), { decode: () => "", encode: () => "" });

/** A reading that is absent from the file counts as skipped. */
export function readingOf<Value>(value: z.ZodMiniType<Value>): z.ZodMiniType<Reading<Value>> {
  const saved = z.discriminatedUnion("state", [
    z.object({ state: z.literal("read"), value }),
    z.object({ state: z.literal("failed"), why: z.string() }),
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

/** Describes the first issue. zod's own messages need a locale, which would add its load time to every call. */
export function describeInvalid(error: z.core.$ZodError): string {
  const [issue] = error.issues;
  if (!issue) return "is invalid";
  const field = issue.path.map(String).join(".") || "the value";
  if (issue.code === "invalid_type") return `${field} must be of type ${issue.expected}`;
  if (issue.code === "invalid_value") return `${field} must be ${issue.values.map(String).join(" or ")}`;
  if (issue.code === "too_small") return `${field} must be at least ${issue.minimum}`;
  if (issue.code === "too_big") return `${field} must be at most ${issue.maximum}`;
  return `${field} ${issue.message === "Invalid input" ? "is invalid" : issue.message}`;
}

/** Parses JSON from outside, or throws an error that names the faulty field. */
export function decode<Schema extends z.ZodMiniType>(schema: Schema, json: string): z.output<Schema> {
  let value: unknown;
  try {
    value = JSON.parse(json);
  } catch (error) {
    throw new Error(`it is not valid JSON (${messageOf(error)})`);
  }
  return validate(schema, value);
}

export function validate<Schema extends z.ZodMiniType>(schema: Schema, value: unknown): z.output<Schema> {
  const parsed = schema.safeParse(value);
  if (!parsed.success) throw new Error(describeInvalid(parsed.error));
  return parsed.data;
}
