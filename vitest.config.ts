import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/{unit,e2e}/**/*.test.ts"],
    // Limits against a hang. No test asserts a speed.
    testTimeout: 150_000,
    hookTimeout: 180_000,
    maxWorkers: 3,
    expect: { requireAssertions: true },
    server: { deps: { inline: ["jsonc-parser"] } },
  },
});
