// The stored history that catches each mutant. An action in it leaves out the fields that have their default.
import { readFileSync, writeFileSync } from "node:fs";
import { playerWithout } from "./mutate.ts";
import { play } from "./play.ts";

const FILE = new URL("../fixtures/counterexamples.jsonl", import.meta.url);
const DEFAULTS = { steps: Number.POSITIVE_INFINITY, slot: 0, task: 0, address: 0, how: "clean", seconds: 130 };

export function readCounterexamples() {
  const lines = readFileSync(FILE, "utf8").split("\n").filter(Boolean);
  return new Map(lines.map((line) => JSON.parse(line)).map(({ without, ...history }) => [without, history]));
}

export function writeCounterexamples(histories) {
  writeFileSync(
    FILE,
    [...histories].map(([without, history]) => `${JSON.stringify({ without, ...history })}\n`).join(""),
  );
}

/** Returns a function that says why a history is no counterexample to the mutant, or nothing if it is one. */
export async function examinerOf(rule) {
  const playMutant = await playerWithout(rule);
  return async (stored) => {
    if (!stored) return "no history is stored";
    const history = { ...stored, actions: stored.actions.map((action) => ({ ...DEFAULTS, ...action })) };
    if ((await playMutant(history)).violations.length === 0) return "the stored history does not catch the mutant";
    const [violation] = (await play(history)).violations;
    return violation && `the stored history also breaks the product as it is (${violation})`;
  };
}
