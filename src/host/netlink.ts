// Netlink's framing, as in netlink(7). The kernel answers at once, so every call here is synchronous.

import { once } from "./collections.ts";
import { tolerate } from "./failure.ts";
import { libc, SOCK_CLOEXEC, systemError } from "./libc.ts";

const AF_NETLINK = 16;
const SOCK_RAW = 3;
const MSG_TRUNC = 0x20;
const MSG_DONTWAIT = 0x40;
const NLMSG_ERROR = 2;
const NLMSG_DONE = 3;
const NLM_F_REQUEST = 0x1;
const NLM_F_ACK = 0x4;
const NLM_F_DUMP_INTR = 0x10;
const NLM_F_DUMP = 0x300;
const NLA_TYPE_MASK = 0x3fff;
const NLA_F_NESTED = 0x8000;
const HEADER_BYTES = 16;
/** The kernel fills at most 32 KiB of a datagram, unless one message is larger. */
const DATAGRAM_BYTES = 64 * 1024;
const MAX_DUMPS = 20;

/** The socket stays with the network namespace in which it was made. */
export const openNetlink = (protocol: number): number => libc("socket", AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);

type Visit = (payload: Buffer) => void;

/** Sends a request, and returns the payload of the reply if there is one. */
export function request(socket: number, type: number, body: Buffer[]): Buffer | undefined {
  return collect(socket, type, NLM_F_ACK, body).payloads[0];
}

/**
 * Repeats `tryDump` until it returns true, which means that the table did not change during the dump. A change can make
 * a dump skip an unrelated entry.
 */
export function retryUntilConsistent(tryDump: () => boolean): void {
  for (let dumps = 0; dumps < MAX_DUMPS; dumps++) if (tryDump()) return;
  throw new Error(`the kernel's table changed during each of ${MAX_DUMPS} dumps`);
}

export function dump(socket: number, type: number, body: Buffer[]): Buffer[] {
  let payloads: Buffer[] = [];
  retryUntilConsistent(() => {
    const collected = collect(socket, type, NLM_F_DUMP, body);
    payloads = collected.payloads;
    return collected.isConsistent;
  });
  return payloads;
}

/**
 * Visits each message of a dump that is too large to keep. A payload is valid only during its `visit`, which may make
 * requests of its own. Returns false if the table changed during the dump.
 */
export function scan(socket: number, type: number, body: Buffer[], visit: Visit): boolean {
  send(socket, type, NLM_F_DUMP, body);
  return receive(socket, Buffer.allocUnsafe(DATAGRAM_BYTES), visit);
}

/**
 * Joins multicast groups. The returned function gives the messages received since its last call, with each payload cut
 * to `bytes`.
 */
export function subscribe(socket: number, groups: number, bytes: number): () => { type: number; payload: Buffer }[] {
  const address = Buffer.alloc(12);
  address.writeUInt16LE(AF_NETLINK);
  address.writeUInt32LE(groups, 8);
  libc("bind", socket, address, address.length);
  const head = Buffer.alloc(HEADER_BYTES + bytes);
  const next = () => tolerate(["EAGAIN"], () => libc("recv", socket, head, BigInt(head.length), MSG_DONTWAIT));
  return () => {
    const messages = [];
    while (next()) messages.push({ type: head.readUInt16LE(4), payload: Buffer.from(head.subarray(HEADER_BYTES)) });
    return messages;
  };
}

export function attribute(type: number, value: Buffer): Buffer {
  const bytes = Buffer.alloc(aligned(4 + value.length));
  bytes.writeUInt16LE(4 + value.length);
  bytes.writeUInt16LE(type, 2);
  value.copy(bytes, 4);
  return bytes;
}

export const nested = (type: number, ...inner: Buffer[]): Buffer =>
  attribute(type | NLA_F_NESTED, Buffer.concat(inner));

export const textAttribute = (type: number, text: string): Buffer => attribute(type, Buffer.from(`${text}\0`));

/** Parses the attributes from offset `start` on, and returns the values of the `wanted` types in that order. */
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

/** The values of all attributes in a list, whatever their types. */
export function allAttributesIn(list: Buffer): Buffer[] {
  const values = [];
  for (let at = 0; at + 4 <= list.length; at += Math.max(4, aligned(list.readUInt16LE(at))))
    values.push(list.subarray(at + 4, at + list.readUInt16LE(at)));
  return values;
}

const sharedBuffer = once(() => Buffer.allocUnsafe(DATAGRAM_BYTES));

function collect(socket: number, type: number, flags: number, body: Buffer[]) {
  const payloads: Buffer[] = [];
  send(socket, type, flags, body);
  return { payloads, isConsistent: receive(socket, sharedBuffer(), (payload) => payloads.push(Buffer.from(payload))) };
}

function send(socket: number, type: number, flags: number, body: Buffer[]): void {
  const message = Buffer.concat([Buffer.alloc(HEADER_BYTES), ...body]);
  message.writeUInt32LE(message.length);
  message.writeUInt16LE(type, 4);
  message.writeUInt16LE(NLM_F_REQUEST | flags, 6);
  libc("send", socket, message, BigInt(message.length), 0);
}

/** Visits each message of a reply. Returns false if the table changed during the dump. */
function receive(socket: number, buffer: Buffer, visit: Visit): boolean {
  for (let isConsistent = true; ; ) {
    const received = libc("recv", socket, buffer, BigInt(buffer.length), MSG_TRUNC);
    if (received > buffer.length) throw new Error(`a netlink message of ${received} bytes is too large`);
    for (let at = 0; at < received; at += aligned(buffer.readUInt32LE(at))) {
      const payload = buffer.subarray(at + HEADER_BYTES, at + buffer.readUInt32LE(at));
      if (buffer.readUInt16LE(at + 6) & NLM_F_DUMP_INTR) isConsistent = false;
      const kind = buffer.readUInt16LE(at + 4);
      if (kind !== NLMSG_ERROR && kind !== NLMSG_DONE) visit(payload);
      else if (payload.readInt32LE() < 0) throw systemError("a netlink request", -payload.readInt32LE());
      else return isConsistent;
    }
  }
}

const aligned = (length: number) => (length + 3) & ~3;
