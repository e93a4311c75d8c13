// Plugin calls that wait for a sweep. Each has a file: its request on the first line, and later the answer on the second.
// A call holds flock(2) on its file, so the kernel tells whether it is still there.

import { closeSync, constants, fstatSync, writeFileSync } from "node:fs";
import type * as z from "zod/mini";
import { decode } from "../cni/schema.ts";
import { sleep } from "../host/clock.ts";
import { attempt } from "../host/failure.ts";
import {
  filesIn,
  openFile,
  readIfPresent,
  readText,
  removeIfPresent,
  uniqueSuffix,
  withDescriptor,
} from "../host/files.ts";
import { createFlocked, isFlocked, openFlocked } from "../host/flock.ts";
import { jsonLine } from "../host/text.ts";
import { sweepAnswer, sweepRequest } from "./formats.ts";

/** A hundred calls that poll must not starve the one that works, so each slows down as it waits. */
const POLL_MS = { first: 5, most: 80 };

/** What a call needs of a sweep. */
export type SweepRequest = z.output<typeof sweepRequest>;

/** What the sweep could not do for it. */
export type SweepAnswer = z.output<typeof sweepAnswer>;

export interface Ticket {
  pause(): Promise<void>;
  answer(): SweepAnswer | undefined;
  leave(): void;
}

export interface Waiter {
  request: SweepRequest;
  isWaiting(): boolean;
  answer(answer: SweepAnswer): void;
}

export interface Queue {
  join(request: SweepRequest): Ticket;
  /** Returns what gives up the lead. Undefined while another call has it. */
  lead(): (() => void) | undefined;
  /** Those that have no answer yet. */
  waiters(): Waiter[];
}

/** Only calls with the same `view` serve one another. */
export function openQueue(dataDir: string, view: string): Queue {
  const dir = `${dataDir}/queue`;
  return {
    join: (request) => join(`${dir}/${view}-${uniqueSuffix()}${TICKET}`, request),
    lead() {
      const file = openFlocked(`${dir}/${view}.leader`);
      return file === undefined ? undefined : () => closeSync(file);
    },
    waiters: () =>
      filesIn(dir)
        .filter((name) => name.startsWith(view) && name.endsWith(TICKET))
        .flatMap((name) => waiterAt(`${dir}/${name}`) ?? []),
  };
}

const TICKET = ".jsonl";

function join(path: string, request: SweepRequest): Ticket {
  const line = jsonLine(request);
  const file = createFlocked(path, line);
  let pauseMs = POLL_MS.first;
  return {
    pause() {
      pauseMs = Math.min(pauseMs * 1.5, POLL_MS.most);
      return sleep(pauseMs);
    },
    answer() {
      if (fstatSync(file).size === Buffer.byteLength(line)) return undefined;
      const [, answer = "", afterwards] = readText(path).split("\n");
      // Nearly every answer is empty, and needs no schema to be built.
      return afterwards === undefined ? undefined : answer === "[]" ? [] : decode(sweepAnswer, answer);
    },
    leave() {
      attempt(() => removeIfPresent(path));
      closeSync(file);
    },
  };
}

function waiterAt(path: string): Waiter | undefined {
  if (!isFlocked(path)) return void removeIfPresent(path);
  const [line = "", answer] = readIfPresent(path)?.split("\n") ?? [];
  const request = attempt(() => decode(sweepRequest, line));
  if (!request.ok || answer) return undefined;
  const append = (text: string) =>
    withDescriptor(openFile(path, constants.O_WRONLY | constants.O_APPEND), (file) => writeFileSync(file, text));
  return {
    request: request.value,
    isWaiting: () => isFlocked(path),
    // A call that has left needs no answer, and one whose answer is lost sweeps by itself.
    answer: (troubles) => void attempt(() => append(jsonLine(troubles))),
  };
}
