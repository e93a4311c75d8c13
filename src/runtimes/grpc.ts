// One unary gRPC call over a unix socket. A full gRPC library takes longer to load than this takes to finish.

import { connect as connectHttp2 } from "node:http2";
import { connect } from "node:net";
import { Failure } from "../host/failure.ts";
import { MAX_REPLY_BYTES } from "./runtime.ts";

const UNIMPLEMENTED = "12";
const FRAME_HEADER_BYTES = 5;

export function callGrpc(socket: string, path: string, request: Uint8Array, signal: AbortSignal): Promise<Buffer> {
  return new Promise<Buffer>((resolve, reject) => {
    signal.throwIfAborted();
    const connection = connect(socket);
    const session = connectHttp2("http://localhost", { createConnection: () => connection });
    const finish = (settle: () => void) => {
      settle();
      session.destroy();
      connection.destroy();
    };
    const fail = (error: unknown) => finish(() => reject(error));
    signal.addEventListener("abort", () => fail(signal.reason), { once: true });
    connection.on("error", fail);
    session.on("error", fail);

    const stream = session.request({
      ":method": "POST",
      ":path": path,
      "content-type": "application/grpc",
      te: "trailers",
    });
    const headers: Record<string, unknown> = {};
    const chunks: Buffer[] = [];
    let size = 0;
    stream.on("response", (received) => Object.assign(headers, received));
    stream.on("trailers", (received) => Object.assign(headers, received));
    stream.on("data", (chunk: Buffer) => {
      size += chunk.length;
      if (size > MAX_REPLY_BYTES) fail(new Error("the reply is too large"));
      else chunks.push(chunk);
    });
    stream.on("error", fail);
    stream.on("close", () => {
      const message = messageIn(headers, Buffer.concat(chunks));
      finish(() => (message instanceof Error ? reject(message) : resolve(message)));
    });
    const header = Buffer.alloc(FRAME_HEADER_BYTES);
    header.writeUInt32BE(request.length, 1);
    stream.end(Buffer.concat([header, request]));
  });
}

/** A valid reply has status 0 and one complete frame, even if the list is empty. Anything else is an error. */
function messageIn(headers: Record<string, unknown>, body: Buffer): Buffer | Error {
  const status = headers["grpc-status"];
  const description = `gRPC status ${status}: ${String(headers["grpc-message"] ?? "").replaceAll("%20", " ")}`;
  if (status === undefined) return new Error("the reply ended without a status");
  if (status === UNIMPLEMENTED) return new Failure("unimplemented", description);
  if (status !== "0") return new Error(description);
  const isComplete =
    body.length >= FRAME_HEADER_BYTES && body[0] === 0 && body.readUInt32BE(1) === body.length - FRAME_HEADER_BYTES;
  return isComplete ? body.subarray(FRAME_HEADER_BYTES) : new Error("the reply is truncated");
}
