// Runs in the guest. It prints what it sees, and vm.test.ts judges that.

import { startNode } from "../support/node.ts";
import { stray, within } from "../support/pods.ts";

const say = (name, value) => console.log(`${name}=${JSON.stringify(value)}`);

const node = await startNode({ dualStack: true });
const old = await node.startPod("old", { ports: [80, "53/udp"], idle: true });
await node.startPod("new", { ports: [80, "53/udp"] });
await node.kill(old);
say("before", [await node.answer(80, { timeout: 3000 }), [...new Set(await node.findings())]]);

// Emulation is far slower than the hardware.
await node.cni("DEL", stray(), { only: ["ledger"], ...within(60) });
say(
  "swept",
  node.events("remove").map(({ trigger, code }) => `${trigger} ${code}`),
);
say("after", [await node.answer(80), await node.answer("53/udp")]);
await node.ledger("gc", "--all");
say("findings", await node.findings());
await node.stop();
