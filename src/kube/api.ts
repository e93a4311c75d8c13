// Requests to the API server. Each ends in time, and anything but a whole answer of success is an error.

import type { IncomingMessage } from "node:http";
import { request } from "node:https";
import { pipeline } from "node:stream";
import { text } from "node:stream/consumers";
import { createGunzip } from "node:zlib";
import * as z from "zod/mini";
import manifest from "../../package.json" with { type: "json" };
import { decode } from "../cni/schema.ts";
import { attempt, messageOf } from "../host/attempt.ts";
import { sleep } from "../host/clock.ts";
import type { Credentials } from "./bearer.ts";
import { HTTP, Refusal } from "./refusal.ts";

const REQUEST_MS = 15_000;
const MOST_TRIES = 3;
const LONGEST_RETRY_SECONDS = 5;

interface Call {
  method?: "POST" | "PATCH";
  path: string;
  body?: object;
  accept?: string;
  timeoutMs?: number;
}

export type Api = ReturnType<typeof openApi>;

export function openApi({ server, authorize }: Credentials) {
  async function open({ method, path, body, accept = "application/json" }: Call, signal: AbortSignal) {
    const options = await authorize();
    const headers = {
      ...{ ...options.headers, accept, "accept-encoding": "gzip", "user-agent": `ledger/${manifest.version}` },
      ...(body && { "content-type": `application/${method === "PATCH" ? "strategic-merge-patch+" : ""}json` }),
    };
    return new Promise<IncomingMessage>((resolve, reject) =>
      request(server + path, { ...options, method, headers, signal }, resolve)
        .on("error", reject)
        .end(body && JSON.stringify(body)),
    );
  }

  /** Lends `read` the response. The time limit covers that too, and a kubeconfig's `exec` plugin. */
  async function exchange<Value>(call: Call, read: (response: IncomingMessage) => Promise<Value>): Promise<Value> {
    const { method = "GET", path, timeoutMs = REQUEST_MS } = call;
    const [what, over] = [`${method} ${server}${path.replace(/\?.*/, "")}`, new AbortController()];
    async function converse() {
      for (let tries = 1; ; tries++) {
        const response = await open(call, over.signal);
        const { statusCode = 0, headers } = response;
        if (statusCode >= 200 && statusCode < 300) return read(response);
        const complaint = complaintIn(await textOf(response)) ?? response.statusMessage;
        if (statusCode !== HTTP.tooMany || tries === MOST_TRIES)
          throw new Refusal(statusCode, `${what} was refused with ${statusCode}: ${complaint}`);
        await sleep(1000 * Math.min(Number(headers["retry-after"]) || 1, LONGEST_RETRY_SECONDS));
      }
    }
    const late = sleep(timeoutMs, over.signal).then(() =>
      Promise.reject(new Error(`it took over ${timeoutMs / 1000} s`)),
    );
    try {
      return await Promise.race([converse(), late]);
    } catch (error) {
      throw error instanceof Refusal ? error : new Error(`${what} failed: ${messageOf(error)}`);
    } finally {
      over.abort();
    }
  }

  return {
    exchange,
    call: <Schema extends z.ZodMiniType>(call: Call, schema: Schema): Promise<z.output<Schema>> =>
      exchange(call, async (response) => decode(schema, await textOf(response))),
  };
}

/** A reader of the result gets the errors of both streams. */
export const bodyOf = (response: IncomingMessage): AsyncIterable<Uint8Array> =>
  response.headers["content-encoding"] === "gzip" ? pipeline(response, createGunzip(), () => undefined) : response;

const textOf = (response: IncomingMessage) => text(bodyOf(response));

/** A proxy in front of the server does not answer with a Status. */
function complaintIn(body: string): string | undefined {
  const status = attempt(() => decode(z.object({ message: z.string() }), body));
  return status.ok ? status.value.message : undefined;
}
