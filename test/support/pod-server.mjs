// A pod's workload: answers with its name on TCP 80 and 443 and on UDP 53, until stdin closes.
// It uses Bun's own sockets, with which it starts in a sixth of the time that it would take on Node.

const [name] = process.argv.slice(2);

/** A test may reset a connection, reject a reply or take the route away. */
const error = () => {};

/** A send fails once for each ICMP error that an earlier reply has caused. */
function reply(socket, _, port, address) {
  for (let attempt = 0; attempt < 100; attempt++) {
    try {
      return socket.send(name, port, address);
    } catch {}
  }
}

for (const port of [80, 443])
  Bun.listen({ hostname: "::", port, socket: { data: (socket) => socket.end(name), error } });
await Bun.udpSocket({ hostname: "::", port: 53, socket: { data: reply, error } });
console.log(process.pid);
await Bun.stdin.bytes();
process.exit();
