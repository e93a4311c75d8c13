import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { keepDiagnosesOf } from "./diagnoses.ts";
import { startNode } from "./node.ts";
import { conflistWith } from "./pods.ts";

/** A node that ends with the current test. */
export async function useNode(options) {
  const node = await startNode(options);
  onTestFinished(() => node.stop(), 60_000);
  if (process.env.LEDGER_KEEP_DIAGNOSES) keepDiagnosesOf(node);
  return node;
}

export function useDirectory() {
  const dir = mkdtempSync(join(tmpdir(), "ledger-test-"));
  onTestFinished(() => rmSync(dir, { recursive: true }), 60_000);
  return dir;
}

export async function useMacvlanNode(options) {
  const node = await useNode(options);
  await node.must(["ip", "-batch", "-"], {
    input: `link add lan type veth peer name wire\nlink add gateway link lan type macvlan mode bridge
      address add 10.42.0.1/20 dev gateway\nlink set lan up\nlink set wire up\nlink set gateway up\n`,
  });
  await node.must(["tee", "/proc/sys/net/ipv4/ip_forward"], { input: "1" });
  node.setConflist(conflistWith({ bridge: { type: "macvlan", master: "lan" } }));
  return node;
}
