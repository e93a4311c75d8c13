// The spool has one file for each sweep that a plugin call needs, with the request on its first line and any answer on
// the second. The call holds flock(2) on the file while it runs, and removes the file when it no longer needs a sweep.
// So a file that is not locked is work that a call has left undone, however that call ended.

import { closeSync, constants, existsSync, fstatSync, writeFileSync } from "node:fs";
import * as z from "zod/mini";
import { addressSchema } from "../cni/address.ts";
import { nameSchema } from "../cni/names.ts";
import { forwardSchema } from "../cni/ports.ts";
import { sleep } from "../host/clock.ts";
import { attempt, Failure, okValue } from "../host/failure.ts";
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
import { decode } from "../host/schema.ts";
import { jsonLine } from "../host/text.ts";

const SUFFIX = ".request";

/** A hundred polling calls must not starve the one that sweeps, so each polls more slowly the longer it waits. */
const POLL_MS = { first: 5, most: 80 };

/** Requests and answers are short-lived, so they have no format version. A request that cannot be parsed is ignored. */
const sweepRequest = () =>
  z.object({
    call: z.optional(
      z.object({
        verb: z.enum(["ADD", "DEL", "CHECK"]),
        id: nameSchema(),
        ifname: z.string(),
        network: nameSchema(),
        addresses: z.array(addressSchema()),
        isServedByPortmap: z.boolean(),
      }),
    ),
    /** For an ADD, the rules that portmap should have written. */
    forwards: z.array(forwardSchema()),
    /** For a DEL, the hash in its chain's name. */
    fingerprint: z.optional(z.string().check(z.regex(/^[0-9a-f]+$/))),
    /** Whose rules to judge: the call's `own`, also the `rivals` for its ports and addresses, or `all`. */
    owners: z.enum(["own", "rivals", "all"]),
  });

const answerLine = z.lazy(() =>
  z.array(
    z.object({ code: z.enum(["port-blocked", "rules-left"]), message: z.string(), retry: z.optional(z.boolean()) }),
  ),
);

const requestLine = z.lazy(() => z.object({ request: sweepRequest(), waits: z.boolean() }));

/** What a call needs of a sweep. */
export type SweepRequest = z.output<ReturnType<typeof sweepRequest>>;

/** A request, as seen by the call that added it. */
export interface Ticket {
  /** Sleeps until the next poll. */
  pause(): Promise<void>;
  /** What the sweep could not do for the call. Undefined until a sweep has answered. */
  answer(): Failure[] | undefined;
  remove(): void;
}

/** A request, as seen by a sweep. */
export interface SpooledRequest {
  key: string;
  request: SweepRequest;
  /** The call added the request in order to wait for an answer. Otherwise it is for the follow-up. */
  waits: boolean;
  isAnswered: boolean;
  isCallAlive(): boolean;
  /** Its call has ended without removing it. */
  isAbandoned(): boolean;
  answer(failures: Failure[]): void;
  remove(): void;
}

export interface Spool {
  /** `waits` is true for a call that polls for an answer, and false for a request to the follow-up. */
  add(request: SweepRequest, options: { waits: boolean }): Ticket;
  requests(): SpooledRequest[];
  /** Takes the leader's lock, and returns the function that releases it. Undefined while another call has it. */
  lead(): (() => void) | undefined;
  /** A descriptor with the follow-up's lock. Undefined while a follow-up runs. */
  claimFollowUp(): number | undefined;
}

/** Only calls with the same `key` sweep for one another. */
export function openSpool(dataDir: string, key: string): Spool {
  const dir = `${dataDir}/queue`;
  return {
    add: (request, { waits }) => ticketAt(`${dir}/${key}-${uniqueSuffix()}${SUFFIX}`, jsonLine({ request, waits })),
    requests: () =>
      filesIn(dir)
        .filter((name) => name.startsWith(key) && name.endsWith(SUFFIX))
        .flatMap((name) => requestAt(`${dir}/${name}`) ?? []),
    lead() {
      const file = openFlocked(`${dir}/${key}.leader`);
      return file === undefined ? undefined : () => closeSync(file);
    },
    claimFollowUp: () => openFlocked(`${dir}/${key}.follow-up`),
  };
}

/** Removes all requests. That ends the follow-ups, because each exits when its spool is empty. */
export function emptySpools(dataDir: string): void {
  const dir = `${dataDir}/queue`;
  for (const name of filesIn(dir)) if (name.endsWith(SUFFIX)) removeIfPresent(`${dir}/${name}`);
}

function ticketAt(path: string, line: string): Ticket {
  const file = createFlocked(path, line);
  let pauseMs = POLL_MS.first;
  return {
    pause() {
      pauseMs = Math.min(pauseMs * 1.5, POLL_MS.most);
      return sleep(pauseMs);
    },
    answer() {
      if (fstatSync(file).size === Buffer.byteLength(line)) return undefined;
      const [, answer = "", afterNewline] = readText(path).split("\n");
      // The answer is only partly written.
      if (afterNewline === undefined) return undefined;
      // Nearly every answer is empty, and needs no schema to be built.
      const failures = answer === "[]" ? [] : decode(answerLine, answer);
      return failures.map(({ code, message, retry }) => new Failure(code, message, { retry }));
    },
    remove() {
      attempt(() => removeIfPresent(path));
      closeSync(file);
    },
  };
}

function requestAt(path: string): SpooledRequest | undefined {
  const [line = "", answer] = readIfPresent(path)?.split("\n") ?? [];
  const { request, waits = false } = okValue(attempt(() => decode(requestLine, line))) ?? {};
  if (!request) return undefined;
  // A call that was killed while it waited has left a second request if the follow-up is to finish its work.
  if (waits && !isFlocked(path)) return void removeIfPresent(path);
  const append = (text: string) =>
    withDescriptor(openFile(path, constants.O_WRONLY | constants.O_APPEND), (file) => writeFileSync(file, text));
  return {
    key: path,
    request,
    waits,
    isAnswered: Boolean(answer),
    isCallAlive: () => isFlocked(path),
    isAbandoned: () => !isFlocked(path) && existsSync(path),
    // A failed write is ignored: a call that has ended needs no answer, and one that gets none sweeps by itself.
    answer: (failures) =>
      void attempt(() => append(jsonLine(failures.map(({ code, message, retry }) => ({ code, message, retry }))))),
    remove: () => removeIfPresent(path),
  };
}
