// One HTTP/1.1 GET over a unix socket.

import { get, type IncomingHttpHeaders } from "node:http";
import { Failure } from "../host/failure.ts";
import { MAX_REPLY_BYTES } from "./runtime.ts";

export function httpGet(socketPath: string, path: string, signal: AbortSignal) {
  return new Promise<{ headers: IncomingHttpHeaders; body: string }>((resolve, reject) => {
    signal.throwIfAborted();
    const request = get({ socketPath, path, headers: { connection: "close" } }, (response) => {
      let body = "";
      response.setEncoding("utf8");
      response.on("data", (chunk: string) => {
        body += chunk;
        if (body.length > MAX_REPLY_BYTES) abortWith(new Error("the reply is too large"));
      });
      response.on("error", () => reject(new Error("the reply is truncated")));
      response.on("end", () => {
        if (response.statusCode === 200) resolve({ headers: response.headers, body });
        else
          reject(
            new Failure(
              `http-${response.statusCode ?? 0}`,
              `HTTP ${response.statusCode}: ${body.slice(0, 200).trim()}`,
            ),
          );
      });
    });
    const abortWith = (reason: unknown) => {
      reject(reason);
      request.destroy();
    };
    signal.addEventListener("abort", () => abortWith(signal.reason), { once: true });
    request.on("error", reject);
  });
}
