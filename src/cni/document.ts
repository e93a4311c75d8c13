// Decodes the JSON configuration that a plugin gets on stdin.

import * as z from "zod/mini";
import { Failure } from "../host/failure.ts";

export const MAX_BYTES = 4 * 1024 * 1024;
const MAX_DEPTH = 64;

export interface Document {
  fields: Record<string, unknown>;
  /** `prevResult` as the caller wrote it. Parsing and printing it would round a 64-bit number in an unknown field. */
  prevResultText?: string;
}

const object = z.looseObject({});

export function decodeDocument(bytes: Buffer): Document {
  if (bytes.length > MAX_BYTES) throw undecodable("it is larger than 4 MiB");
  const text = bytes.toString();
  const nested = nestedValues(text);
  let parsed: unknown;
  try {
    parsed = JSON.parse(text);
  } catch (error) {
    throw undecodable(String(error));
  }
  const fields = object.safeParse(parsed);
  if (!fields.success) throw undecodable("it is not a JSON object");
  const prevResult = nested.findLast(({ key }) => JSON.parse(key) === "prevResult");
  return { fields: fields.data, prevResultText: prevResult?.value };
}

/** The key and source text of each top-level object or array. Deep nesting is refused here, before JSON.parse runs. */
function nestedValues(text: string): { key: string; value: string }[] {
  const values = [];
  let depth = 0;
  let key = '""';
  let start = 0;
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === '"') {
      const opening = at;
      for (at++; at < text.length && text[at] !== '"'; at++) if (text[at] === "\\") at++;
      if (depth === 1) key = text.slice(opening, at + 1);
    } else if (char === "{" || char === "[") {
      if (++depth > MAX_DEPTH) throw undecodable(`it is nested more than ${MAX_DEPTH} levels deep`);
      if (depth === 2) start = at;
    } else if ((char === "}" || char === "]") && --depth === 1) {
      values.push({ key, value: text.slice(start, at + 1) });
    }
  }
  return values;
}

const undecodable = (hint: string) => new Failure("cni-undecodable", "cannot decode the configuration", { hint });
