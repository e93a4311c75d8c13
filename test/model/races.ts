// Races that need too many steps in the right order for chance to find them. Every run plays these first.

const climate = {
  ...{ main: "bridge", second: "none", runtimes: ["podman", "podman"], faults: [], mishaps: [], commands: [] },
  ...{ hostLocal: true, crowded: true },
};
const act = (kind, fields) => ({ kind, steps: Number.POSITIVE_INFINITY, task: 0, how: "clean", ...fields });

/** A DEL waits for another call's sweep and gives up. Its ID is back at the same address before that sweep goes on. */
const backBeforeTheLeaderEnds = (leaderSteps) => ({
  climate,
  actions: [
    act("start", { slot: 0, address: 0 }),
    act("start", { slot: 2, address: 1 }),
    act("end", { slot: 0, givesUp: true }),
    act("end", { slot: 2 }),
    act("advance", { task: 1, steps: leaderSteps }),
    act("advance", { task: 0 }),
    act("start", { slot: 0, address: 0, givesUp: true }),
    act("advance", { task: 1 }),
  ],
});

/** A pod's DEL comes while `repair` writes its rules, and its interface goes in the middle of the second look. */
const goneDuringTheSecondLook = {
  climate: { ...climate, runtimes: ["containerd", "containerd"], dualStack: true, crowded: false },
  actions: [
    act("start", { slot: 1, address: 2 }),
    act("start", { slot: 2, address: 1 }),
    act("end", { slot: 1, steps: "until it writes" }),
    act("command", { command: "repair", address: 2, steps: "until it writes" }),
    act("end", { slot: 2, how: "paused" }),
    act("advance", { task: 1, steps: 29 }),
  ],
};

/** An ID comes back unrecorded while a sweep judges its last life, and takes its address off the interface. */
const renumberedBeforeTheSecondLook = {
  climate: { ...climate, main: "routed", runtimes: ["containerd", "podman"], caches: true, crowded: false },
  actions: [
    act("start", { slot: 1, address: 0, slow: true }),
    act("start", { slot: 0, address: 2, steps: 0 }),
    act("end", { slot: 1, how: "lost" }),
    act("advance", { steps: 21 }),
    act("start", { slot: 2, address: 0 }),
    act("start", { slot: 1, address: 2, unrecorded: true }),
    act("mishap", { slot: 1, mishap: "renumber" }),
  ],
};

export const RACES = [
  ...[0, "until it writes"].map(backBeforeTheLeaderEnds),
  goneDuringTheSecondLook,
  renumberedBeforeTheSecondLook,
];
