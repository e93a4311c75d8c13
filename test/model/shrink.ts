// Makes a history as small as it can be. A count of steps is replaced where possible, since it changes with the product.

const omit = (object, key) => Object.fromEntries(Object.entries(object).filter(([name]) => name !== key));

function* simplerThan({ climate, actions }) {
  for (const index of actions.keys()) yield { climate, actions: actions.toSpliced(index, 1) };
  for (const [index, action] of actions.entries()) {
    const simpler = Object.keys(omit(action, "kind")).map((field) => omit(action, field));
    if (Number.isFinite(action.steps)) simpler.push({ ...action, steps: "until it writes" });
    for (const each of simpler) yield { climate, actions: actions.with(index, each) };
  }
  for (const [flag, value] of Object.entries(climate))
    if (typeof value === "boolean") yield { climate: omit(climate, flag), actions };
}

export async function shrink(history, isCounterexample) {
  for (const simpler of simplerThan(history))
    if (await isCounterexample(simpler)) return shrink(simpler, isCounterexample);
  return history;
}
