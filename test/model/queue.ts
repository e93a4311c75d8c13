// One plugin call's side of the queue, in memory.

/** After so many polls a call takes the leader for stuck. */
const PATIENT_POLLS = 3;

/**
 * In a crowded climate every call first finds the lead taken, so that several wait at once. `givesUp` runs out of time
 * at its first poll.
 */
export function simulatedQueue(world, pause, { givesUp }) {
  const own = { polls: 0, isOpen: false };
  const leave = () => world.tickets.delete(own);
  const release = (view) => world.leaders.get(view) === own && world.leaders.delete(view);
  function open(view) {
    Object.assign(own, { view, isOpen: true });
    return {
      lead() {
        const isTaken = world.leaders.has(view) || (world.climate.crowded && own.polls === 0);
        if (isTaken && own.polls < PATIENT_POLLS) return undefined;
        world.leaders.set(view, own);
        return () => release(view);
      },
      add(request) {
        world.tickets.add(Object.assign(own, { request }));
        return { pause: () => pause("to wait").then(() => own.polls++), answer: () => own.answer, remove: leave };
      },
      requests: () =>
        [...world.tickets]
          .filter((ticket) => ticket.view === view && !ticket.answer)
          .map((ticket) => ({
            request: ticket.request,
            waits: true,
            isCallAlive: () => world.tickets.has(ticket),
            answer(answer) {
              ticket.answer = answer;
              world.events.push(`served: ${ticket.request.call?.verb}`);
            },
          })),
    };
  }
  return {
    open,
    isOpen: () => own.isOpen,
    deadline: () => (givesUp && own.polls > 0 ? 0 : 60_000),
    /** The kernel frees a dead process's locks. */
    die: () => [leave(), release(own.view)],
  };
}
