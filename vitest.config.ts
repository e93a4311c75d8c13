import { defineConfig } from "vitest/config";

const { LEDGER_SOAK, LEDGER_HISTORIES } = process.env;

/** These take every core on purpose, which would use up other tests' plugin calls' time. */
const HEAVY = [
  "test/e2e/{bystander,churn,path,scale}.test.ts",
  ...(LEDGER_SOAK ? ["test/e2e/faults.test.ts"] : []),
  // The model's long searches. test/unit/model.test.ts has the short ones.
  ...(LEDGER_SOAK || LEDGER_HISTORIES ? ["test/model/*.test.ts"] : []),
];

/** These depend on how much a call gets done in its time, so nothing runs beside them. */
const ALONE = ["test/e2e/{crowd,deadline}.test.ts"];

/** Each of these keeps a cluster busy for minutes. */
const FLEET = ["test/cluster/{fleet,leaving,rollout,services,service-shapes}.test.ts"];

export default defineConfig({
  test: {
    // Limits against a hang. No test asserts a speed.
    testTimeout: 150_000,
    hookTimeout: 180_000,
    // More than there are cores: an end-to-end test mostly waits for a grace period, a retry or a runtime.
    maxWorkers: 6,
    maxConcurrency: 2,
    // A worker runs one file after another, and so loads each module once.
    isolate: false,
    restoreMocks: true,
    expect: { requireAssertions: true },
    server: { deps: { inline: ["jsonc-parser"] } },
    projects: [
      { extends: true, test: { name: "unit", include: ["test/unit/**/*.test.ts"] } },
      { extends: true, test: { name: "e2e", include: ["test/e2e/*.test.ts"], exclude: [...HEAVY, ...ALONE] } },
      { extends: true, test: { name: "load", include: HEAVY, maxWorkers: 4, sequence: { groupOrder: 1 } } },
      { extends: true, test: { name: "alone", include: ALONE, maxWorkers: 1, sequence: { groupOrder: 2 } } },
      {
        extends: true,
        test: {
          name: "cluster",
          include: ["test/cluster/*.test.ts"],
          exclude: FLEET,
          maxWorkers: 3,
          sequence: { groupOrder: 3 },
        },
      },
      { extends: true, test: { name: "fleet", include: FLEET, maxWorkers: 2, sequence: { groupOrder: 4 } } },
      {
        extends: true,
        test: { name: "release", include: ["test/release/*.test.ts"], testTimeout: 1_200_000, hookTimeout: 1_200_000 },
      },
      { extends: true, test: { name: "vm", include: ["test/vm/*.test.ts"] } },
    ],
  },
});
