import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { askEach } from "../../../src/runtimes/ask.ts";
import { useDirectory } from "../../support/fixture.ts";

test("a runtime is not blamed, nor noted as hung, for time that ledger has spent", async () => {
  const socket = join(useDirectory(), "cri.sock");
  const hung = { read: () => undefined, write: vi.fn() };
  writeFileSync(socket, "");
  const answers = await askEach([{ socket, runtime: "containerd" }], { timeoutMs: 1000, deadline: () => 0, hung });
  expect([answers, hung.write.mock.calls]).toMatchObject([
    [{ outcome: "failed", why: "ledger's own time ran out" }],
    [],
  ]);
});
