// Servers of our own on a runtime's socket, for faults that a real daemon cannot be made to have.

import { once } from "node:events";
import { createServer as createHttp2Server } from "node:http2";
import { onTestFinished } from "vitest";

export async function listen(node, socket, server) {
  node.write(`${socket}.dir`, "");
  await once(server.listen(node.path(socket)), "listening");
  onTestFinished(() => void server.close());
}

export const grpc = (reply) =>
  createHttp2Server((request, response) => {
    const { status = 0, message = "", body } = reply(request.url);
    response.setHeader("content-type", "application/grpc");
    const outcome = status === null ? {} : { "grpc-status": status, "grpc-message": message };
    if (body) response.addTrailers(outcome);
    else response.writeHead(200, outcome);
    response.end(body);
  });
