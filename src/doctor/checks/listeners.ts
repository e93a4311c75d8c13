import { familyOf } from "../../cni/address.ts";
import { describePort } from "../../cni/ports.ts";
import { indexBy } from "../../host/collections.ts";
import { liveRequests } from "../../trace/ports.ts";
import { nameOf } from "../../verdict/owners.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { portKey } from "../../writers/rules.ts";
import { needing } from "../check.ts";
import type { Note } from "../findings.ts";

/** The DNAT comes first, so a server on the host gets none of the packets for a pod's hostPort. */
export const checkListeners = needing(["listeners"], (survey, { listeners }) => {
  const listenersOn = indexBy(listeners, ({ protocol, hostPort }) => [portKey(protocol, hostPort)]);
  const notes = liveRequests(survey).flatMap(({ target: { forward, judgement } }): Note[] => {
    const listener = listenersOn(portKey(forward.protocol, forward.hostPort)).find(
      ({ hostIP }) =>
        !hostIP || (forward.hostIP ? hostIP === forward.hostIP : familyOf(hostIP) === familyOf(forward.address)),
    );
    const message = `a server on the host listens on ${describePort(forward)}, but ${nameOf(judgement.owner)} gets those packets`;
    return listener
      ? [
          {
            note: "hidden-server",
            ...subjectOf(judgement.owner),
            message,
            evidence: [`it listens on ${describePort(listener)}`],
          },
        ]
      : [];
  });
  return [...new Map(notes.map((note) => [note.message, note])).values()];
});
