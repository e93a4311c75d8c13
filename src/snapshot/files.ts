// Opens a snapshot or a file of pasted rules in place of the live node. Either file may be a pipe.

import { createReadStream, statSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import { attempt, attemptAsync, hasCode, messageOf } from "../host/failure.ts";
import { WRITERS } from "../writers/writers.ts";
import { decodeSnapshot, MOST_SNAPSHOT_MIB } from "./format.ts";
import { type NodeReader, replay } from "./node.ts";
import { pastedNode } from "./paste/node.ts";
import { PASTE_HINT, parsePaste } from "./paste/parse.ts";

const MIB = 2 ** 20;
const MAX_RULES_MIB = 64;
const GZIP_MAGIC = Buffer.of(0x1f, 0x8b);

interface OpenedNode {
  node: NodeReader;
  /** One sentence that tells the user what the output is based on. */
  origin: string;
}

export const openSnapshotFile = (path: string): Promise<OpenedNode> =>
  open(path, MOST_SNAPSHOT_MIB, (text) => {
    const saved = decodeSnapshot(text);
    const origin = `this is the node ${saved.node} at ${saved.evidence.now.time}, as ledger ${saved.version} saved it`;
    return { node: replay(saved), origin };
  });

export async function openRulesFile(path: string): Promise<OpenedNode> {
  const writers = await Promise.all(WRITERS.map(async (writer) => ({ ...writer, ...(await writer.load()) })));
  return open(path, MAX_RULES_MIB, (text) => {
    const parsed = attempt(() => parsePaste(text, writers));
    if (!parsed.ok) throw new Error(`${parsed.error.message}; ${PASTE_HINT}`);
    const paste = parsed.value;
    const origin = `this is based only on ${paste.tables.join(", ") || "a part of the rules"}, and not on other rules, routes, sysctls or pods`;
    return { node: pastedNode(paste, writers), origin };
  });
}

async function open(path: string, maxMib: number, parse: (text: string) => OpenedNode): Promise<OpenedNode> {
  const opened = await attemptAsync(async () => parse(new TextDecoder().decode(await readUpTo(path, maxMib))));
  if (!opened.ok) throw new Error(`cannot use ${path}: ${opened.error.message}`);
  return opened.value;
}

async function readUpTo(path: string, maxMib: number): Promise<Buffer> {
  const maxBytes = maxMib * MIB;
  const tooLarge = new Error(`it holds more than ${maxMib} MiB`);
  if (statSync(path).size > maxBytes) throw tooLarge;
  const bytes = await buffer(createReadStream(path, { end: maxBytes, highWaterMark: MIB }));
  if (bytes.length > maxBytes) throw tooLarge;
  if (!bytes.subarray(0, 2).equals(GZIP_MAGIC)) return bytes;
  try {
    return gunzipSync(bytes, { maxOutputLength: maxBytes, chunkSize: MIB });
  } catch (error) {
    throw hasCode(error, "ERR_BUFFER_TOO_LARGE")
      ? tooLarge
      : new Error(`its gzip is damaged or cut short: ${messageOf(error)}`);
  }
}
