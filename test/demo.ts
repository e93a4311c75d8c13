// `npm run demo`: the outage and its end, with the real plugins in a throwaway namespace.
import { startNode } from "./support/node.ts";
import { newId } from "./support/pods.ts";
import { prepareBasics } from "./support/prerequisites.ts";

prepareBasics();

async function replaceIngress(node) {
  const probe = async (timeout) => {
    const answer = await node.answer(80, { timeout });
    console.log(`   port 80: ${answer ? `${answer} answers` : "DEAD"}`);
    return answer;
  };
  console.log("   ingress-old starts on hostPorts 80 and 443");
  const old = await node.startPod("ingress-old", { ports: [80, 443] });
  node.cache(old);
  await probe();
  console.log("   it dies, its DEL carries another ID, and ingress-new starts");
  await node.kill(old);
  await node.cni("DEL", old, { id: newId(), netns: "", result: undefined, name: "another" });
  node.cache(await node.startPod("ingress-new", { ports: [80, 443] }));
  return { answer: await probe(2000), probe };
}

async function onNode(options, act) {
  const node = await startNode(options);
  try {
    return await act(node);
  } finally {
    await node.stop();
  }
}

console.log("\n1. Without ledger");
const [without, rescued] = await onNode({ installed: false }, async (node) => {
  const { answer, probe } = await replaceIngress(node);
  console.log("\n2. The rescue, with nothing installed");
  for (const command of ["explain 80", "gc"])
    console.log(
      `\n$ ledger ${command}\n${(await node.ledger(...command.split(" "))).stdout}`.replace(/^(?=.)/gm, "   "),
    );
  return [answer, await probe()];
});
console.log("\n3. With ledger in the conflist");
const { answer } = await onNode({}, replaceIngress);

const wentAsTold = without === null && rescued === "ingress-new" && answer === "ingress-new";
console.log(wentAsTold ? "\nThe host's own firewall was not touched." : "\nThe demo did not go as it should.");
process.exit(wentAsTold ? 0 : 1);
