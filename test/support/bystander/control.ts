// Tells a runtime's own failures from ours, by trying the same on a new node that has no ledger.

import { onTestFinished } from "vitest";

/** Without the IDs, addresses and times that differ between two nodes. */
const gistOf = ({ message }) => message.replace(/[\da-f-]*\d[\da-f-]*/g, "#");

/** Returns a function that says whether a step fails there with the same error, after the same history. */
export function useControl(startRuntime) {
  const verdicts = new Map();

  async function failsAlike({ operation, container, history }, error) {
    const { operations } = await startRuntime({ installed: false });
    const twin = { ...container };
    // A node cannot stop while it has a frozen process. The twin may have ended in any state, so this may fail.
    if (history.includes("pause")) onTestFinished(() => Promise.allSettled([operations.unpause(twin)]));
    for (const earlier of history.slice(0, -1)) await operations[earlier](twin);
    return operations[operation](twin).then(
      () => false,
      (own) => gistOf(own) === gistOf(error),
    );
  }

  return function failsWithoutUs(step, error) {
    const failure = `${step.operation} when ${step.from}: ${gistOf(error)}`;
    // A replay that does not reach the step excuses nothing.
    if (!verdicts.has(failure))
      verdicts.set(
        failure,
        failsAlike(step, error).catch(() => false),
      );
    return verdicts.get(failure);
  };
}
