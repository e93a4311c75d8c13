// A pod's workload: answers with its name on TCP 80 and 443 and on UDP 53, until stdin closes.
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:net";

const [name] = process.argv.slice(2);
const servers = [80, 443].map((port) =>
  createServer((socket) => socket.on("error", () => socket.destroy()).once("data", () => socket.end(name))).listen(
    port,
    "::",
  ),
);
const udp = createSocket("udp6", (_, from) => udp.send(name, from.port, from.address)).bind(53);
await Promise.all([...servers, udp].map((server) => once(server, "listening")));
console.log(process.pid);
process.stdin.on("end", () => process.exit()).resume();
