// What the users of a node do, drawn from a seed.

import { seeded, sized } from "../sizes.ts";

/** `from` and `to` are a container's states. One that is `connected` runs, and has a second network. */
const OPERATIONS = {
  run: { from: ["absent"], to: "running", weight: 1 },
  stop: { from: ["running"], to: "stopped", weight: 2 },
  kill: { from: ["running"], to: "stopped", weight: 2 },
  start: { from: ["stopped"], to: "running", weight: 2 },
  restart: { from: ["running"], to: "running", weight: 4 },
  remove: { from: ["running", "connected", "stopped", "crashed"], to: "absent", weight: 2 },
  pause: { from: ["running"], to: "paused", weight: 2 },
  unpause: { from: ["paused"], to: "running", weight: 1 },
  connect: { from: ["running"], to: "connected", weight: 2 },
  disconnect: { from: ["connected"], to: "running", weight: 6 },
  reload: { from: ["running"], to: "running", weight: 2 },
  /** Its processes are killed, and its teardown comes only when it is removed. */
  crash: { from: ["running"], to: "crashed", weight: 1 },
  /** It goes, and its rules stay ahead of those of the lane's next container. */
  leak: { from: ["running", "connected"], to: "absent", weight: 1 },
};

export const isServing = (state) => state === "running" || state === "connected";

/** All containers of a lane publish this port, so that each inherits what the last one left. */
export const portOf = (lane) => 8000 + 100 * lane;

const tenPorts = (port) => Array.from({ length: 10 }, (_, index) => `${port + 2 * index}:80`);
const withUdp = (port) => [`${port}:80`, `${port}:53/udp`];
const onePort = (port) => [`${port}:80`];

/** Taken in turn. Ten ports cost several times as much as one, so only a short plan has them often. */
const SHAPES = [tenPorts, withUdp, onePort, ...sized([], [withUdp, onePort, onePort, onePort])];

/** The daemon restarts between two rounds. */
const STEPS_PER_ROUND = 250;

/**
 * At least two rounds. Each has a list of steps for each lane, and a lane has one container at a time.
 * A step's `history` is the operations that its container has had, this one included.
 */
export function planRounds({ seed, count, lanes, supported }) {
  const numbers = seeded(seed, 2 * count).values();
  const pick = (choices) => choices[numbers.next().value % choices.length];
  const unplayed = new Set(supported);
  const latest = Array.from({ length: lanes }, () => ({ to: "absent" }));
  let containers = 0;

  function newContainer(lane) {
    const shape = SHAPES[containers % SHAPES.length];
    return { name: `c${++containers}`, ports: shape(portOf(lane)), isOnSideNetwork: pick([true, false, false, false]) };
  }

  function nextStep(number, lane, allowed) {
    const last = latest[lane];
    const possible = allowed.filter((name) => OPERATIONS[name].from.includes(last.to));
    // So that a short plan leaves few operations out.
    const fresh = possible.filter((name) => unplayed.has(name));
    const operation = pick(
      (fresh.length ? fresh : possible).flatMap((name) => Array(OPERATIONS[name].weight).fill(name)),
    );
    unplayed.delete(operation);
    const { container, history } = operation === "run" ? { container: newContainer(lane), history: [] } : last;
    const { to } = OPERATIONS[operation];
    return (latest[lane] = { number, operation, container, history: [...history, operation], from: last.to, to });
  }

  const rounds = Math.max(2, Math.ceil(count / STEPS_PER_ROUND));
  let number = 0;
  return Array.from({ length: rounds }, (_, index) => {
    const round = latest.map(() => []);
    const end = Math.round(((index + 1) * count) / rounds);
    while (number < end) {
      const lane = number++ % lanes;
      // containerd kills a container that is paused when it restarts.
      const allowed = number + lanes > end ? supported.filter((name) => name !== "pause") : supported;
      round[lane].push(nextStep(number, lane, allowed));
    }
    return round;
  });
}
