// Reads the few fields that we need of a protobuf message, by their numbers.

import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import * as z from "zod/mini";

export interface Fields {
  has(field: number): boolean;
  bytes(field: number): Uint8Array;
  texts(field: number): string[];
  messages(field: number): Fields[];
  message(field: number): Fields;
  text(field: number): string;
  number(field: number): bigint;
}

const bytes = z.array(z.instanceof(Uint8Array));
const numbers = z.array(z.bigint());

/** Throws on a message that is cut short, or whose field has another type than we expect. */
export function fieldsOf(message: Uint8Array = new Uint8Array()): Fields {
  const values = new Map<number, unknown[]>();
  for (const reader = new BinaryReader(message); reader.pos < reader.len; ) {
    const [field, type] = reader.tag();
    const occurrences = values.get(field) ?? [];
    values.set(field, occurrences);
    if (type === WireType.LengthDelimited) occurrences.push(reader.bytes());
    else if (type === WireType.Varint) occurrences.push(BigInt(reader.int64()));
    else reader.skip(type, field);
  }
  const bytesOf = (field: number) => bytes.parse(values.get(field) ?? []);
  return {
    has: (field) => values.has(field),
    bytes: (field) => bytesOf(field).at(-1) ?? new Uint8Array(),
    texts: (field) => bytesOf(field).map((item) => new TextDecoder().decode(item)),
    messages: (field) => bytesOf(field).map((item) => fieldsOf(item)),
    message: (field) => fieldsOf(bytesOf(field).at(-1)),
    text: (field) => new TextDecoder().decode(bytesOf(field).at(-1)),
    number: (field) => numbers.parse(values.get(field) ?? []).at(-1) ?? 0n,
  };
}
