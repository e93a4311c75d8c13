import { expect } from "vitest";
import { newId } from "./pods.ts";

/** Every trigger once, with the most that each may remove. The rules must come out as they went in. */
export async function expectNoSweepToChangeAnything(node, vantage = []) {
  const before = await node.rules();
  const stranger = { id: newId(), name: "stranger", netns: "", ports: [80] };
  for (const verb of ["DEL", "GC"]) {
    const { command, ...call } = node.callFor(verb, stranger, "ledger", {
      conflist: { ...node.conflist, cniVersion: "1.1.0" },
    });
    await node.must([...vantage, ...command], call);
  }
  await node.must([...vantage, node.binary, "gc", "--all", "--grace-seconds", "0"]);
  expect(await node.rules()).toBe(before);
}
