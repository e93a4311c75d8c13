// Requests to the API server. Each has a time limit, and anything but a complete 2xx response is an error.

import type { IncomingMessage } from "node:http";
import { type RequestOptions, request } from "node:https";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import * as z from "zod/mini";
import manifest from "../../package.json" with { type: "json" };
import { sleep } from "../host/clock.ts";
import { asFailure, attempt, Failure, messageOf, okValue } from "../host/failure.ts";
import { decode } from "../host/schema.ts";
import { HTTP } from "./refusal.ts";

const REQUEST_MS = 15_000;
const MOST_BODY_MIB = 64;
const MOST_TRIES = 3;
const LONGEST_RETRY_SECONDS = 5;

export interface Credentials {
  server: string;
  /** Asked before each request, because tokens and certificates rotate. */
  authorize(): Promise<RequestOptions>;
  /** Called when the server has rejected the credentials. */
  forget?(): void;
}

interface ApiRequest {
  method?: "POST" | "PATCH" | "DELETE";
  path: string;
  body?: object;
  accept?: string;
  timeoutMs?: number;
}

export type Api = ReturnType<typeof openApi>;

export function openApi({ server, authorize, forget }: Credentials) {
  async function open({ method, path, body, accept = "application/json" }: ApiRequest, signal: AbortSignal) {
    const options = await authorize();
    const headers = {
      ...options.headers,
      accept,
      "accept-encoding": "gzip",
      "user-agent": `ledger/${manifest.version}`,
      ...(body && { "content-type": `application/${method === "PATCH" ? "strategic-merge-patch+" : ""}json` }),
    };
    return new Promise<IncomingMessage>((resolve, reject) =>
      // kubectl trusts any CA certificate that it is given, root or not, and many clusters publish only an intermediate
      // one.
      request(server + path, { ...options, allowPartialTrustChain: true, method, headers, signal }, resolve)
        .on("error", reject)
        .end(body && JSON.stringify(body)),
    );
  }

  /** Passes the response to `read`. The time limit also covers `read` and a kubeconfig's `exec` plugin. */
  async function exchange<Value>(
    call: ApiRequest,
    read: (response: IncomingMessage) => Promise<Value>,
  ): Promise<Value> {
    const { method = "GET", path, timeoutMs = REQUEST_MS } = call;
    const what = `${method} ${server}${path.replace(/\?.*/, "")}`;
    const finished = new AbortController();
    async function sendWithRetries() {
      for (let tries = 1; ; tries++) {
        const response = await open(call, finished.signal);
        const { statusCode = 0, headers } = response;
        if (statusCode >= 200 && statusCode < 300) return read(response);
        if (statusCode === HTTP.unauthorized) forget?.();
        const message = statusMessageIn(await textOf(response)) ?? response.statusMessage;
        if (statusCode !== HTTP.tooMany || tries === MOST_TRIES)
          throw new Failure(`http-${statusCode}`, `${what} was refused with ${statusCode}: ${message}`);
        await sleep(1000 * Math.min(Number(headers["retry-after"]) || 1, LONGEST_RETRY_SECONDS));
      }
    }
    const timeout = sleep(timeoutMs, finished.signal).then(() =>
      Promise.reject(new Error(`it took over ${timeoutMs / 1000} s`)),
    );
    try {
      return await Promise.race([sendWithRetries(), timeout]);
    } catch (error) {
      throw asFailure(error).code.startsWith("http-") ? error : new Error(`${what} failed: ${messageOf(error)}`);
    } finally {
      finished.abort();
    }
  }

  return {
    exchange,
    call: <Schema extends z.ZodMiniType>(call: ApiRequest, schema: Schema): Promise<z.output<Schema>> =>
      exchange(call, async (response) => decode(schema, await textOf(response))),
  };
}

/** The body, gunzipped if necessary. Its reader gets the errors of both the response and the decompression. */
export const bodyOf = (response: IncomingMessage): AsyncIterable<Uint8Array> =>
  response.headers["content-encoding"] === "gzip" ? pipeline(response, createGunzip(), () => undefined) : response;

/** The size is limited, so that an endless response cannot use up the node's memory. */
export async function wholeBodyOf(response: IncomingMessage): Promise<Buffer> {
  const chunks = [];
  let bytes = 0;
  for await (const chunk of bodyOf(response)) {
    bytes += chunk.length;
    if (bytes > MOST_BODY_MIB * 2 ** 20) throw new Error(`its answer is larger than ${MOST_BODY_MIB} MiB`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

const textOf = async (response: IncomingMessage) => (await wholeBodyOf(response)).toString();

/** A proxy in front of the server does not answer with a Status. */
function statusMessageIn(body: string): string | undefined {
  return okValue(attempt(() => decode(z.object({ message: z.string() }), body)))?.message;
}
