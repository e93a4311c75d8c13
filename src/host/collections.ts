export const distinct = <Item>(items: Iterable<Item>): Item[] => [...new Set(items)];

/** The first item with each key, in their order. */
export const distinctBy = <Item>(items: Item[], keyOf: (item: Item) => unknown): Item[] =>
  [...Map.groupBy(items, keyOf).values()].flatMap((alike) => alike.slice(0, 1));

/** A look-up from each of an item's keys to the items that have it. It is built on first use, since most go unused. */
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

/** Runs `make` at the first call, and gives its value at every call. */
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
    if (block.push(item) < size) continue;
    yield block;
    block = [];
  }
  if (block.length > 0) yield block;
}

/** Runs `compute` once for each list of arguments. */
export function memoized<Args extends unknown[], Value>(compute: (...args: Args) => Value): (...args: Args) => Value {
  const ids = new Map<unknown, number>();
  return memoizedByValue(compute, (args) => args.map((arg) => ids.get(arg) ?? ids.set(arg, ids.size).size - 1).join());
}

/** The same for arguments that are plain data, and made anew for each call. */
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
