// Usage: cri-stand-in.mjs SOCKET NAME VERSION [FLAG...]. What CRI-O and cri-dockerd say of themselves; it runs no pod.
// It serves SOCKET.config at /config, and says that its network is not ready while the file in SOCKET.breaks names ledger.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { createServer as createHttp2Server } from "node:http2";
import { connect, createServer } from "node:net";
import { frame, protobuf } from "./grpc.ts";

const [socket, name, version] = process.argv.slice(2);
// Node names its main thread, and so the process, by itself.
writeFileSync("/proc/self/comm", name === "docker" ? "cri-dockerd" : "crio");
const read = (path) => existsSync(path) && readFileSync(path, "utf8");
const isBroken = () => existsSync(`${socket}.breaks`) && read(read(`${socket}.breaks`)).includes("ledger");
const REPLIES = {
  Version: () => ({ 2: name, 3: version }),
  Status: () => ({ 1: { 1: { 1: "NetworkReady", 2: Number(!isBroken()), 4: "the test says no" } } }),
  ListPodSandbox: () => ({ 1: { 1: "a-stopped-pod", 3: 1 } }),
};

const grpc = createHttp2Server((request, response) => {
  response.setHeader("content-type", "application/grpc");
  response.addTrailers({ "grpc-status": 0 });
  response.end(frame(protobuf(REPLIES[request.url.split("/").at(-1)]?.() ?? {})));
}).listen(`${socket}.grpc`);
const http = createHttpServer((_, response) => {
  const config = read(`${socket}.config`);
  response.writeHead(config ? 200 : 404).end(config || "not found");
}).listen(`${socket}.http`);

// Like CRI-O, it tells the two protocols apart by their first bytes.
const both = createServer((client) =>
  client
    .on("error", () => client.destroy())
    .once("data", (first) => {
      const server = connect((first.includes("PRI * HTTP/2") ? grpc : http).address());
      server.on("error", () => client.destroy()).write(first);
      client.pipe(server).pipe(client);
    }),
);
both.listen(process.env.LISTEN_FDS ? { fd: 3 } : socket, () => console.log("listening"));
