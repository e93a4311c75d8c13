// The part of the model that takes seconds. The long searches are in test/model/model.test.ts.
import { beforeAll, describe, expect, test } from "vitest";
import { inWorker } from "../model/in-worker.ts";
import { MUTANTS } from "../model/mutants.ts";
import { SEED } from "../support/sizes.ts";

test.for([
  { numRuns: 300, rules: "portmap's" },
  { numRuns: 100, rules: "shared", sharesRules: true },
  { numRuns: 100, rules: "Docker's", docker: true },
])("neither a race nor one of $numRuns histories breaks an invariant of $rules rules", async (request) => {
  const { violation, history } = await inWorker("search", { ...request, seed: SEED });
  expect(violation, JSON.stringify(history)).toBeUndefined();
});

describe("a stored history catches a product without", () => {
  let outcomes;
  beforeAll(async () => (outcomes = await inWorker("replay")));

  test.for(Object.keys(MUTANTS))("%s", (rule) =>
    expect(outcomes[rule], "`npm run renew:counterexamples` searches for another").toBe("caught"),
  );
});
