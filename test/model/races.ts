// Races that need too many steps in the right order for chance to find them. Every run plays these first.

const climate = {
  main: "bridge",
  second: "none",
  runtimes: ["podman", "podman"],
  faults: [],
  mishaps: [],
  commands: [],
  hostLocal: true,
  crowded: true,
};
/** A race that hangs on one step is played at each, so that it outlasts a change in how many steps a sweep takes. */
const EVERY_STEP = Array.from({ length: 48 }, (_, index) => index);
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

/** A pod's DEL comes while `repair` writes its rules, and its interface goes in the middle of the recheck. */
const goneDuringTheSecondLook = (steps) => ({
  climate: { ...climate, runtimes: ["containerd", "containerd"], dualStack: true, crowded: false },
  actions: [
    act("start", { slot: 1, address: 2 }),
    act("start", { slot: 2, address: 1 }),
    act("end", { slot: 1, steps: "until it writes" }),
    act("command", { command: "repair", address: 2, steps: "until it writes" }),
    act("end", { slot: 2, how: "paused" }),
    act("advance", { task: 1, steps }),
  ],
});

/** An ID comes back unrecorded while a sweep judges its last life, and takes its address off the interface. */
const renumberedBeforeTheSecondLook = (steps) => ({
  climate: { ...climate, main: "routed", runtimes: ["containerd", "podman"], caches: true, crowded: false },
  actions: [
    act("start", { slot: 1, address: 0, slow: true }),
    act("start", { slot: 0, address: 2, steps: 0 }),
    act("end", { slot: 1, how: "lost" }),
    act("advance", { steps }),
    act("start", { slot: 2, address: 0 }),
    act("start", { slot: 1, address: 2, unrecorded: true }),
    act("mishap", { slot: 1, mishap: "renumber" }),
  ],
});

/** A sweep asks the runtime before a sandbox has started, and reads the ledger after another has seen it listed. */
const listedSinceWeAsked = {
  climate: { ...climate, runtimes: ["containerd", "containerd"], crowded: false },
  actions: [
    act("start", { slot: 0, address: 0, steps: 10 }),
    act("sweep", { thorough: true, steps: 3 }),
    act("advance"),
    act("mishap", { slot: 0, mishap: "idle" }),
    act("start", { slot: 1, address: 0, fault: "blind", late: true }),
  ],
};

/** Only a pod's macvlan has a lease, and is adopted. It goes unrecorded, and the next pod to have its address dies. */
const adoptedBesideAVeth = {
  climate: { ...climate, second: "macvlan", runtimes: ["containerd", "containerd"], hostLocal: false, crowded: false },
  actions: [
    act("start", { slot: 2, address: 2, second: true, unrecorded: true }),
    act("sweep", { thorough: true }),
    act("end", { slot: 2, how: "second interface", unrecorded: true }),
    act("start", { slot: 1, address: 2, second: true, unrecorded: true }),
    act("end", { slot: 1, how: "stopped" }),
  ],
};

/** A forced gc fails. After a reboot that ID comes back unrecorded, just as a sweep removes its restored rules. */
const forcedBeforeTheReboot = {
  climate: { ...climate, runtimes: ["docker", "docker"], crowded: false },
  actions: [
    act("start", { slot: 1, address: 0, unrecorded: true }),
    act("command", { slot: 1, command: "force", fault: "writing" }),
    act("mishap", { mishap: "reboot" }),
    act("sweep", { steps: "until it writes" }),
    act("start", { slot: 1, address: 0, unrecorded: true }),
  ],
};

/** A container that is listed as running has no process, and its PID goes to an older pod that nothing speaks for. */
const pidReused = {
  climate: { ...climate, runtimes: ["podman", "docker"], caches: true, crowded: false },
  actions: [
    act("start", { slot: 2, address: 2, unrecorded: true, uncached: true, steps: 0 }),
    act("start", { slot: 1, address: 1, unrecorded: true }),
    act("mishap", { slot: 1, mishap: "idle" }),
    act("advance"),
    act("sweep", { thorough: true }),
  ],
};

/** An ID comes back unrecorded, its first interface at the old address of its second. Then the second has its DEL. */
const interfacesSwapped = {
  climate: { ...climate, second: "same", crowded: false },
  actions: [
    act("start", { slot: 2, address: 1, second: true }),
    act("end", { slot: 2, withMappings: true }),
    act("start", { slot: 2, address: 2, second: true, unrecorded: true }),
    act("end", { slot: 2, how: "second interface" }),
  ],
};

/** A pod that nothing speaks for has lost its lease. Another gets a lease for that address, and dies. */
const anothersLease = {
  climate: { ...climate, duplicates: true, crowded: false },
  actions: [
    act("start", { slot: 0, address: 0, unrecorded: true }),
    act("mishap", { mishap: "lease", address: 0 }),
    act("start", { slot: 2, address: 0, unrecorded: true }),
    act("end", { slot: 2, how: "lost" }),
    act("sweep", { thorough: true }),
  ],
};

/** A pod without a process is passed by the next, and gets one again before that has started. */
const backWhileItsSuccessorStarts = {
  climate: { ...climate, crowded: false },
  actions: [
    act("start", { slot: 0, address: 0 }),
    act("mishap", { slot: 0, mishap: "idle" }),
    act("start", { slot: 1, address: 1, slow: true }),
    act("run", { slot: 0 }),
    act("sweep", { thorough: true }),
  ],
};

/** An ID comes back at an address that is given out twice. The other holder has the PID in its old second result. */
const leaseOfALaterLife = {
  climate: {
    ...climate,
    main: "macvlan",
    second: "dpdk",
    runtimes: ["docker", "containerd"],
    mishaps: ["lease"],
    duplicates: true,
    crowded: false,
  },
  actions: [
    act("start", { slot: 0, address: 2, second: true }),
    act("end", { slot: 0, how: "lost" }),
    act("start", { slot: 2, address: 1, unrecorded: true }),
    act("mishap", { mishap: "lease", address: 1 }),
    act("start", { slot: 0, address: 1, unrecorded: true }),
    act("sweep", { thorough: false }),
  ],
};

/** An operator undoes a removal in the middle of that pod's DEL, and another pod has its address too. */
const undoneDuringItsDel = {
  climate: { ...climate, duplicates: true, crowded: false },
  actions: [
    act("start", { slot: 2, address: 2 }),
    act("mishap", { mishap: "lease", address: 2 }),
    act("start", { slot: 0, address: 2 }),
    act("end", { slot: 0, steps: 0 }),
    act("advance", { steps: "until it writes" }),
    act("sweep", { thorough: true }),
    act("command", { command: "undo", address: 0 }),
  ],
};

/** The same with every ADD recorded, and a ledger that the last DEL cannot list. */
const interfacesSwappedUnlisted = {
  climate: interfacesSwapped.climate,
  actions: [
    act("start", { slot: 2, address: 1, second: true }),
    act("end", { slot: 2, withMappings: true }),
    act("start", { slot: 2, address: 2, second: true }),
    act("end", { slot: 2, how: "second interface", fault: "ledger" }),
  ],
};

/** A guest that has only a cached result gets a dead pod's address, and is served by its element. */
const guestOnASharedRule = {
  climate: {
    ...climate,
    runtimes: ["crio", "crio"],
    sharesRules: true,
    guests: true,
    caches: true,
    hostLocal: false,
    crowded: false,
  },
  actions: [
    act("start", { slot: 0, address: 0 }),
    act("end", { slot: 0, how: "lost" }),
    act("start", { slot: 0, address: 0, unrecorded: true, guest: true }),
    act("sweep", { thorough: true }),
  ],
};

/** An ID without a link comes back during a sweep, and is renumbered. Only its cached result's path identifies it. */
const renumberedWithoutALink = {
  climate: { ...climate, main: "macvlan", runtimes: ["podman", "containerd"], caches: true, crowded: false },
  actions: [
    act("start", { slot: 0, address: 0 }),
    act("start", { slot: 2, address: 1 }),
    act("end", { slot: 2, how: "lost" }),
    act("sweep", { steps: "until it writes" }),
    act("start", { slot: 2, address: 1, unrecorded: true }),
    act("mishap", { slot: 2, mishap: "renumber" }),
  ],
};

/** A runtime lists a pod without a link. The pod dies, and an older pod's first process gets its PID. */
const pidReusedWithoutALink = (steps) => ({
  climate: {
    ...climate,
    main: "macvlan",
    runtimes: ["containerd", "docker"],
    caches: true,
    hostLocal: false,
    crowded: false,
  },
  actions: [
    act("start", { slot: 0, address: 0, steps: 7, fault: "ledger" }),
    act("start", { slot: 1, address: 1 }),
    act("sweep", { thorough: true, steps }),
    act("end", { slot: 1, how: "wrong ID" }),
    act("advance", { task: 0 }),
  ],
});

/** Two sweeps plan to remove a rule of Docker's. Between their writes, it is added by hand for a new container. */
const addedByHandAgain = {
  climate: { docker: true },
  actions: [
    act("start", { slot: 3 }),
    act("add by hand", { slot: 3 }),
    act("stop", { slot: 3 }),
    act("sweep", { steps: "until it writes" }),
    act("sweep"),
    act("start", { slot: 3 }),
    act("add by hand", { slot: 3 }),
  ],
};

export const RACES = [
  addedByHandAgain,
  renumberedWithoutALink,
  guestOnASharedRule,
  interfacesSwappedUnlisted,
  leaseOfALaterLife,
  undoneDuringItsDel,
  backWhileItsSuccessorStarts,
  anothersLease,
  interfacesSwapped,
  pidReused,
  forcedBeforeTheReboot,
  listedSinceWeAsked,
  adoptedBesideAVeth,
  ...[0, "until it writes"].map(backBeforeTheLeaderEnds),
  ...[4, 6, 8].map(pidReusedWithoutALink),
  ...EVERY_STEP.map(goneDuringTheSecondLook),
  ...EVERY_STEP.map(renumberedBeforeTheSecondLook),
];
