// Whether containers answer, as seen from outside the node.

import { mappingOf } from "../pods.ts";
import { eventually, sleep } from "../processes.ts";

/** Sends from one source port whether or not anything listens, so that its conntrack entry outlives each container. */
function startSteadySender(node, port, stopped) {
  const sender = { lastAnswer: null };
  (async () => {
    for (; !stopped.aborted; await sleep(100))
      sender.lastAnswer = await node.answer(`${port}/udp`, { sourcePort: 30_000 + port, timeout: 300 });
  })();
  return sender;
}

export function startProbes(node, udpPorts, stopped) {
  const senders = new Map(udpPorts.map((port) => [port, startSteadySender(node, port, stopped)]));

  // A port that the kernel picks may be that of a SYN to a dead container, whose conntrack entry stays for two minutes.
  let connections = 0;
  const connect = (port, timeout) => node.answer(port, { timeout, sourcePort: 10_000 + (connections++ % 20_000) });

  async function requireAnswer(name, port, timeout) {
    const { hostPort, protocol } = mappingOf(port);
    const answer = protocol === "udp" ? senders.get(hostPort).lastAnswer : await connect(hostPort, timeout);
    if (answer !== name) throw new Error(`${hostPort}/${protocol} is answered by ${answer ?? "nobody"}`);
    return true;
  }

  return {
    /** Its server may still be starting, and ledger may have yet to remove what the lane's last container left. */
    async untilAnswers({ name, ports }) {
      for (const port of ports) {
        if (port.endsWith("/udp")) senders.get(mappingOf(port).hostPort).lastAnswer = null;
        await eventually(`${name} answers`, () => stopped.aborted || requireAnswer(name, port, 300), 60);
      }
    },
    /** Once it has answered, one refused connection is a failure. */
    stillAnswers: ({ name, ports }) =>
      Promise.all(ports.filter((port) => !port.endsWith("/udp")).map((port) => requireAnswer(name, port, 20_000))),
  };
}
