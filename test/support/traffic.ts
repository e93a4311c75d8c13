import { join } from "node:path";
import { createInterface } from "node:readline";
import { SUPPORT } from "./paths.ts";
import { sleep } from "./processes.ts";

export const NODE_ADDRESS = { ipv4: "192.0.2.1", ipv6: "2001:db8::1", second: "192.0.2.3" };

/** With `isOnHost` it connects from the node itself, and with a pod's `netns` from there. */
export function connectClient(node, { isOnHost, netns = "/run/netns/client" } = {}) {
  const { child } = node.start([
    ...(isOnHost ? [] : ["nsenter", `--net=${netns}`]),
    process.execPath,
    join(SUPPORT, "client.mjs"),
  ]);
  const waiting = new Map();
  createInterface({ input: child.stdout }).on("line", (line) => {
    const [id, answer] = JSON.parse(line);
    waiting.get(id)(answer);
    waiting.delete(id);
  });
  let asked = 0;

  /** The name of the pod that answers on `80` or `"53/udp"`, or null. */
  function answer(spec, { host = NODE_ADDRESS.ipv4, timeout = 8000, sourcePort } = {}) {
    const [port, protocol] = String(spec).split("/");
    const request = { id: asked++, host, port: Number(port), protocol, timeout, sourcePort };
    child.stdin.write(`${JSON.stringify(request)}\n`);
    return new Promise((resolve) => waiting.set(request.id, resolve));
  }

  /** Probes `{ port: name }` without a pause, until the returned function is called. */
  function keepProbing(expected) {
    const tally = { probes: 0, failures: [] };
    let running = true;
    const loop = (async () => {
      for (; running; await sleep(25)) {
        for (const [port, name] of Object.entries(expected)) {
          const answered = await answer(port, { timeout: 20_000 });
          tally.probes++;
          if (answered !== name) tally.failures.push(`${port} was answered by ${answered}`);
        }
      }
    })();
    return async () => {
      running = false;
      await loop;
      return tally;
    };
  }

  return { answer, keepProbing };
}
