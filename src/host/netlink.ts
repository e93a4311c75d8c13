// Netlink's framing, as in netlink(7). The kernel answers at once, so every call here is synchronous.

import { once } from "./collections.ts";
import { libc, SOCK_CLOEXEC, systemError } from "./libc.ts";

const [AF_NETLINK, SOCK_RAW, MSG_TRUNC] = [16, 3, 0x20];
const [NLMSG_ERROR, NLMSG_DONE] = [2, 3];
const [NLM_F_REQUEST, NLM_F_ACK, NLM_F_DUMP_INTR, NLM_F_DUMP] = [0x1, 0x4, 0x10, 0x300];
const NLA_TYPE_MASK = 0x3fff;
const HEADER_BYTES = 16;
/** The kernel fills at most 32 KiB of a datagram, unless one message is larger. */
const DATAGRAM_BYTES = 64 * 1024;
const MOST_DUMPS = 20;

/** The socket stays with the network namespace in which it was made. */
export const openNetlink = (protocol: number): number => libc("socket", AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);

/** The payload of the reply, if there is one. */
export function request(socket: number, type: number, body: Buffer[]): Buffer | undefined {
  return exchange(socket, type, NLM_F_ACK, body).payloads[0];
}

/** A table that changes during a dump can lose an unrelated entry from it, so such a dump is taken again. */
export function dump(socket: number, type: number, body: Buffer[]): Buffer[] {
  for (let dumps = 0; dumps < MOST_DUMPS; dumps++) {
    const { payloads, isConsistent } = exchange(socket, type, NLM_F_DUMP, body);
    if (isConsistent) return payloads;
  }
  throw new Error(`the kernel's table changed during each of ${MOST_DUMPS} dumps`);
}

const receiveBuffer = once(() => Buffer.allocUnsafe(DATAGRAM_BYTES));

function exchange(socket: number, type: number, flags: number, body: Buffer[]) {
  const message = Buffer.concat([Buffer.alloc(HEADER_BYTES), ...body]);
  message.writeUInt32LE(message.length);
  message.writeUInt16LE(type, 4);
  message.writeUInt16LE(NLM_F_REQUEST | flags, 6);
  libc("send", socket, message, BigInt(message.length), 0);

  const reply = { payloads: [] as Buffer[], isConsistent: true };
  for (const buffer = receiveBuffer(); ; ) {
    const received = libc("recv", socket, buffer, BigInt(buffer.length), MSG_TRUNC);
    if (received > buffer.length) throw new Error(`a netlink message of ${received} bytes is too large`);
    for (let at = 0; at < received; at += aligned(buffer.readUInt32LE(at))) {
      const payload = buffer.subarray(at + HEADER_BYTES, at + buffer.readUInt32LE(at));
      if (buffer.readUInt16LE(at + 6) & NLM_F_DUMP_INTR) reply.isConsistent = false;
      const kind = buffer.readUInt16LE(at + 4);
      if (kind !== NLMSG_ERROR && kind !== NLMSG_DONE) reply.payloads.push(Buffer.from(payload));
      else if (payload.readInt32LE() < 0) throw systemError("a netlink request", -payload.readInt32LE());
      else return reply;
    }
  }
}

const aligned = (length: number) => (length + 3) & ~3;

export function attribute(type: number, value: Buffer): Buffer {
  const bytes = Buffer.alloc(aligned(4 + value.length));
  bytes.writeUInt16LE(4 + value.length);
  bytes.writeUInt16LE(type, 2);
  value.copy(bytes, 4);
  return bytes;
}

/** The values of the `wanted` attributes, in that order, among those that begin at `start`. */
export function attributesIn(payload: Buffer | undefined, start: number, wanted: number[]): (Buffer | undefined)[] {
  const values: Buffer[] = [];
  for (let at = start; payload && at < payload.length; ) {
    const length = payload.readUInt16LE(at);
    if (length < 4 || at + length > payload.length) throw new Error("a netlink attribute is cut short");
    const place = wanted.indexOf(payload.readUInt16LE(at + 2) & NLA_TYPE_MASK);
    if (place !== -1) values[place] = payload.subarray(at + 4, at + length);
    at += aligned(length);
  }
  return values;
}

export const textIn = (value?: Buffer): string | undefined => value?.toString("utf8", 0, value.length - 1);
