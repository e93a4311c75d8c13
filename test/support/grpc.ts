import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";

/** `{ fieldNumber: value }`, where a value is a number, a string, such an object, or a list of those. */
export function protobuf(message) {
  const writer = new BinaryWriter();
  for (const [field, values] of Object.entries(message)) {
    for (const value of [values].flat()) {
      if (typeof value === "number") writer.tag(Number(field), WireType.Varint).int64(value);
      else
        writer
          .tag(Number(field), WireType.LengthDelimited)
          .bytes(typeof value === "string" ? Buffer.from(value) : protobuf(value));
    }
  }
  return writer.finish();
}

export function frame(message) {
  const header = Buffer.alloc(5);
  header.writeUInt32BE(message.length, 1);
  return Buffer.concat([header, message]);
}
