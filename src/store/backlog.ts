// What plugin calls may leave undone, for the follow-up sweep. A call holds flock(2) on its file for as long as it lives,
// and removes it if it ends its work. So one that is there and not locked was left, however the call ended.

import { closeSync } from "node:fs";
import { decode } from "../cni/schema.ts";
import { attempt } from "../host/failure.ts";
import { filesIn, readIfPresent, removeIfPresent, uniqueSuffix } from "../host/files.ts";
import { createFlocked, isFlocked, openFlocked } from "../host/flock.ts";
import { jsonLine } from "../host/text.ts";
import { sweepRequest } from "./formats.ts";
import type { SweepRequest } from "./queue.ts";

export interface Backlog {
  /** Returns what takes it back. */
  add(request: SweepRequest): () => void;
  keys(): string[];
  /** Undefined while its call lives. */
  leftAt(key: string): SweepRequest | undefined;
  remove(key: string): void;
  /** A descriptor that makes its holder the one follow-up. Undefined while another has it. */
  claim(): number | undefined;
}

const SUFFIX = ".late";

/** Each `view` has its own, as it has its own queue. */
export function openBacklog(dataDir: string, view: string): Backlog {
  const dir = `${dataDir}/queue`;
  return {
    add(request) {
      const path = `${dir}/${view}-${uniqueSuffix()}${SUFFIX}`;
      const file = createFlocked(path, jsonLine(request));
      return () => {
        removeIfPresent(path);
        closeSync(file);
      };
    },
    keys: () => filesIn(dir).filter((name) => name.startsWith(view) && name.endsWith(SUFFIX)),
    leftAt(key) {
      const text = isFlocked(`${dir}/${key}`) ? undefined : readIfPresent(`${dir}/${key}`);
      if (text === undefined) return undefined;
      // One of another release still says that a sweep is due.
      const request = attempt(() => decode(sweepRequest, text));
      return request.ok ? request.value : { reach: "all", forwards: [] };
    },
    remove: (key) => removeIfPresent(`${dir}/${key}`),
    claim: () => openFlocked(`${dir}/${view}.follow-up`),
  };
}

/** A follow-up ends when it finds its backlog empty. */
export function dropBacklogs(dataDir: string): void {
  const dir = `${dataDir}/queue`;
  for (const name of filesIn(dir)) if (name.endsWith(SUFFIX)) removeIfPresent(`${dir}/${name}`);
}
