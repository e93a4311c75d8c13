// The files that stand in for a node. Either may be a pipe.

import { createReadStream, statSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import { attemptAsync, hasCode, messageOf } from "../host/failure.ts";
import { WRITERS } from "../writers/writers.ts";
import { decodeSnapshot, MOST_SNAPSHOT_MIB } from "./format.ts";
import { type NodeReader, replay } from "./node.ts";
import { parsePaste } from "./paste.ts";
import { pastedNode } from "./pasted-node.ts";

const MIB = 2 ** 20;
const MOST_RULES_MIB = 64;
const GZIP_MAGIC = Buffer.of(0x1f, 0x8b);

interface Opened {
  node: NodeReader;
  /** What the answers are about, in a sentence. */
  origin: string;
}

export const openSnapshotFile = (path: string): Promise<Opened> =>
  open(path, MOST_SNAPSHOT_MIB, (text) => {
    const saved = decodeSnapshot(text);
    const origin = `this is the node ${saved.node} at ${saved.evidence.now.time}, as ledger ${saved.version} saved it`;
    return { node: replay(saved), origin };
  });

export async function openRulesFile(path: string): Promise<Opened> {
  const writers = await Promise.all(WRITERS.map(async (writer) => ({ ...writer, ...(await writer.load()) })));
  return open(path, MOST_RULES_MIB, (text) => {
    const paste = parsePaste(text);
    const origin = `this goes by ${paste.tables.join(", ")} alone, and not by other rules, routes, sysctls or pods`;
    return { node: pastedNode(paste, writers), origin };
  });
}

async function open(path: string, mostMib: number, parse: (text: string) => Opened): Promise<Opened> {
  const opened = await attemptAsync(async () => parse(new TextDecoder().decode(await readUpTo(path, mostMib))));
  if (!opened.ok) throw new Error(`cannot use ${path}: ${opened.error.message}`);
  return opened.value;
}

async function readUpTo(path: string, mostMib: number): Promise<Buffer> {
  const most = mostMib * MIB;
  const tooLarge = new Error(`it holds more than ${mostMib} MiB`);
  if (statSync(path).size > most) throw tooLarge;
  const bytes = await buffer(createReadStream(path, { end: most, highWaterMark: MIB }));
  if (bytes.length > most) throw tooLarge;
  if (!bytes.subarray(0, 2).equals(GZIP_MAGIC)) return bytes;
  try {
    return gunzipSync(bytes, { maxOutputLength: most, chunkSize: MIB });
  } catch (error) {
    throw hasCode(error, "ERR_BUFFER_TOO_LARGE")
      ? tooLarge
      : new Error(`its gzip is damaged or cut short: ${messageOf(error)}`);
  }
}
