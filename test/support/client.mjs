// Runs in the node's client namespace. Reads one request a line, and answers each with who replied, or null.
import { createSocket } from "node:dgram";
import { connect } from "node:net";
import { createInterface } from "node:readline";

function askTcp({ host, port, sourcePort, timeout }, reply) {
  let text = "";
  const socket = connect({ host, port, localPort: sourcePort, timeout }, () => socket.write("GET / HTTP/1.0\r\n\r\n"));
  socket.on("data", (data) => (text += data));
  for (const event of ["timeout", "error"]) socket.on(event, () => socket.destroy());
  socket.on("close", () => reply(text.trim().split("\n").at(-1) || null));
}

function askUdp({ host, port, sourcePort, timeout }, reply) {
  const socket = createSocket(host.includes(":") ? "udp6" : "udp4");
  const finish = (answer) => {
    clearTimeout(timer);
    socket.close(() => reply(answer));
  };
  const timer = setTimeout(() => finish(null), timeout);
  // Like a connected socket, it takes no answer from another address.
  socket.once("message", (data, from) => finish(from.address === host ? String(data) : null));
  socket.bind(sourcePort, () => socket.send("?", port, host));
}

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  (request.protocol === "udp" ? askUdp : askTcp)(request, (answer) =>
    console.log(JSON.stringify([request.id, answer])),
  );
}
process.exit();
