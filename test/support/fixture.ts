import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { startNode } from "./node.ts";

/** A node that ends with the current test. */
export async function useNode(options) {
  const node = await startNode(options);
  onTestFinished(() => node.stop(), 60_000);
  return node;
}

export function useDirectory() {
  const dir = mkdtempSync(join(tmpdir(), "ledger-test-"));
  onTestFinished(() => rmSync(dir, { recursive: true }), 60_000);
  return dir;
}
