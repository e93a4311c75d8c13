import { distinct } from "../host/text.ts";
import { UsageError } from "./command.ts";
import { abridge } from "./render/text.ts";

/** The one ID that starts with `prefix`. A whole ID wins over longer ones. */
export function resolveId(prefix: string, known: (string | undefined)[]): string | undefined {
  const matches = distinct(known.flatMap((id) => (id?.startsWith(prefix) ? id : [])));
  if (matches.includes(prefix)) return prefix;
  if (matches.length > 1) throw new UsageError(`${prefix} is ambiguous: it starts ${abridge(matches, 3, ", ")}`);
  return matches[0];
}
