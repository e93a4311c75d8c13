import { expect, test, vi } from "vitest";

test("only a process that can wait does so, only for long work, and only while it is starved", async () => {
  // `yieldWhenStarved` cannot be undone, so this test has a copy of the module that no other file shares.
  vi.resetModules();
  const { awaitCpuFor, yieldWhenStarved } = await import("../../../src/host/scheduling.ts");
  vi.resetModules();
  const usage = vi.spyOn(process, "cpuUsage").mockReturnValue({ user: 0, system: 0 });
  const attempt = (cpuMs, leftMs = 0) =>
    awaitCpuFor(
      () => cpuMs,
      () => leftMs,
    );
  await attempt(100);
  yieldWhenStarved();
  await attempt(5);
  expect(usage).not.toHaveBeenCalled();
  await expect(attempt(100)).rejects.toThrow("raise its CPU request");

  const waiting = attempt(100, 60_000);
  usage.mockReturnValue({ user: 1e6, system: 0 });
  await expect(waiting).resolves.toBeUndefined();
});
