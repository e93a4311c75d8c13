import { familyOf } from "../../cni/address.ts";
import { describePort } from "../../cni/ports.ts";
import { portKey } from "../../firewall/rules.ts";
import { indexBy } from "../../host/collections.ts";
import { readListeners } from "../../netns/listeners.ts";
import { nameOf, subjectOf } from "../../verdict/owners.ts";
import type { Check, Note } from "../findings.ts";
import { liveQuestions } from "../paths.ts";

/** The DNAT comes first, so a server on the host gets none of the packets for a pod's hostPort. */
export const checkListeners: Check = (survey) => {
  const listenersOn = indexBy(readListeners(), ({ protocol, hostPort }) => [portKey(protocol, hostPort)]);
  const notes = liveQuestions(survey).flatMap(({ target: { forward, judgement } }): Note[] => {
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
};
