export const distinct = <Item>(items: Iterable<Item>): Item[] => [...new Set(items)];

/** Keeps the first item for each key, in the original order. */
export const distinctBy = <Item>(items: Item[], keyOf: (item: Item) => unknown): Item[] =>
  [...Map.groupBy(items, keyOf).values()].flatMap((alike) => alike.slice(0, 1));

/** Returns a look-up from a key to the items that have it. The index is built on first use, as most are never used. */
export function indexBy<Item, Key>(items: Item[], keysOf: (item: Item) => (Key | undefined)[]): (key?: Key) => Item[] {
  const index = once(() => {
    const built = new Map<Key | undefined, Item[]>();
    for (const item of items) {
      for (const key of keysOf(item)) {
        const found = built.get(key);
        if (found) found.push(item);
        else if (key !== undefined) built.set(key, [item]);
      }
    }
    return built;
  });
  return (key) => index().get(key) ?? [];
}

/** Runs `make` on the first call, and returns that value on every call. */
export function once<Value>(make: () => Value): () => Value {
  let made: { value: Value } | undefined;
  return () => {
    made ??= { value: make() };
    return made.value;
  };
}

export function* inBlocks<Item>(items: Iterable<Item>, size: number): Generator<Item[]> {
  let block: Item[] = [];
  for (const item of items) {
    block.push(item);
    if (block.length < size) continue;
    yield block;
    block = [];
  }
  if (block.length > 0) yield block;
}

/** Runs `compute` once for each list of arguments. Objects are compared by identity. */
export function memoized<Args extends unknown[], Value>(compute: (...args: Args) => Value): (...args: Args) => Value {
  const ids = new Map<unknown, number>();
  function idOf(arg: unknown) {
    if (!ids.has(arg)) ids.set(arg, ids.size);
    return ids.get(arg);
  }
  return memoizedByValue(compute, (args) => args.map(idOf).join());
}

/** Like `memoized`, but compares the arguments by value, so they must be plain data. */
export function memoizedByValue<Args extends unknown[], Value>(
  compute: (...args: Args) => Value,
  keyOf: (args: Args) => string = JSON.stringify,
): (...args: Args) => Value {
  const results = new Map<string, { value: Value }>();
  return (...args) => {
    const key = keyOf(args);
    const result = results.get(key) ?? { value: compute(...args) };
    results.set(key, result);
    return result.value;
  };
}
