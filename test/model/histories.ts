// Each history has a climate, which makes a few kinds of trouble common in it, so that rare pairs of them do meet.
import fc from "fast-check";
import { RUNTIMES } from "./runtimes.ts";

const oneIn = (odds) => fc.nat(odds - 1).map((number) => number === odds - 1);
const some = (amount, ...values) => fc.array(fc.constantFrom(...values), { minLength: amount, maxLength: amount });

const FAULTS = [
  "blind",
  "blind",
  "ledger",
  "links",
  "processes",
  "namespaces",
  "leases",
  "cache",
  "runtime",
  "socket",
  "ipv4",
  "writing",
];
const MISHAPS = [
  "record",
  "lease",
  "idle",
  "unmount",
  "renumber",
  "notready",
  "stranger",
  "host",
  "flush",
  "save",
  "reboot",
  "restart",
];
const COMMANDS = ["repair", "repair", "undo", "undo", "force"];

const climates = fc.record({
  main: fc.constantFrom("bridge", "routed", "macvlan"),
  second: fc.constantFrom("none", "dpdk", "macvlan", "same"),
  runtimes: some(2, ...RUNTIMES),
  faults: some(2, ...FAULTS),
  mishaps: some(3, ...MISHAPS),
  commands: some(2, ...COMMANDS),
  hostLocal: oneIn(4).map((rarely) => !rarely),
  caches: oneIn(2),
  collectAll: oneIn(2),
  duplicates: oneIn(2),
  guests: oneIn(3),
  unrecorded: oneIn(2),
  dualStack: oneIn(4),
  inContainer: oneIn(3),
  oldKernel: oneIn(3),
  crowded: oneIn(3),
});

const KINDS = { start: 8, end: 5, sweep: 5, advance: 6, mishap: 4, command: 3, check: 1, wait: 2, run: 1, crash: 1 };
const WEIGHTED_KINDS = Object.entries(KINDS).flatMap(([kind, weight]) => Array(weight).fill(kind));
const ENDINGS = ["lost", "forgotten", "stopped", "wrong ID", "clean", "clean", "paused", "second interface"];

/** An action is drawn as three numbers, which is far quicker than a record of twenty fields. */
function actionOf([first, ...numbers], climate) {
  let rest = numbers[0] * 2 ** 22 + (numbers[1] % 2 ** 22);
  const pick = (amount) => {
    const digit = rest % amount;
    rest = Math.floor(rest / amount);
    return digit;
  };
  const count = pick(32);
  const steps = [Number.POSITIVE_INFINITY, Number.POSITIVE_INFINITY, count, count, "until it writes"][pick(5)];
  return {
    kind: WEIGHTED_KINDS[first],
    steps,
    slot: pick(3),
    task: pick(6),
    address: pick(3),
    how: ENDINGS[pick(8)],
    fault: pick(2) ? climate.faults[pick(2)] : undefined,
    late: pick(4) === 3,
    thorough: pick(2) === 0,
    mishap: climate.mishaps[pick(3)],
    command: climate.commands[pick(2)],
    seconds: pick(2) ? 130 : 700,
    unrecorded: climate.unrecorded && pick(2) === 1,
    uncached: pick(4) === 3,
    withMappings: pick(2) === 0,
    repeated: pick(4) === 3,
    guest: pick(2) === 1,
    slow: pick(4) === 3,
    second: pick(2) === 1,
    givesUp: pick(3) === 2,
    diesAfter: climate.crowded && pick(4) === 3 ? count : undefined,
  };
}

const numbers = fc.noBias(fc.tuple(fc.nat(WEIGHTED_KINDS.length - 1), fc.nat(), fc.nat()));

export const histories = fc
  .tuple(fc.noBias(climates), fc.noBias(fc.array(numbers, { minLength: 8, maxLength: 32, size: "max" })))
  .map(([climate, drawn]) => ({ climate, actions: drawn.map((each) => actionOf(each, climate)) }));

/** The same on a node where CRI-O maps the ports. */
export const historiesWithSharedRules = histories.map(({ climate, actions }) => ({
  climate: { ...climate, sharesRules: true, runtimes: ["crio", "crio"], second: "none" },
  actions,
}));
