// Findings about owners that want the same port.

import { describeForward } from "../../cni/ports.ts";
import { contestsOf, isLiveContender } from "../../verdict/contests.ts";
import { nameOf } from "../../verdict/owners.ts";
import { mayPass } from "../../verdict/passing.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { describeTable } from "../../writers/rules.ts";
import { evidenceOf, forceCommand, portOf, whatWouldSettle } from "../advice.ts";
import { needing } from "../check.ts";
import type { Finding } from "../findings.ts";

export const checkContests = needing([], (survey) =>
  contestsOf(survey).flatMap(({ table, contenders }) =>
    contenders.flatMap((loser): Finding[] => {
      const winner = loser.beatenBy;
      if (!winner || !isLiveContender(loser)) return [];
      // podman gives a container's ports to each of its networks, and either rule leads to it.
      if (isLiveContender(winner) && winner.judgement.owner.id === loser.judgement.owner.id) return [];
      const { judgement } = winner;
      const port = portOf(loser.forward);
      const witnesses = evidenceOf(judgement, `on ${nameOf(judgement.owner)}, `);
      const rule = `first in ${describeTable(table)}: ${describeForward(winner.forward)}`;
      const about = {
        ...subjectOf(loser.judgement.owner),
        forwards: [loser.forward],
        evidence: [rule, ...witnesses.evidence],
        details: [rule, ...witnesses.details],
      };
      if (isLiveContender(winner)) {
        const message = `${port} is also mapped by the live ${nameOf(judgement.owner)}, which gets the traffic`;
        return [{ code: "conflict", ...about, message, fix: "stop one of the two pods, or give it another hostPort" }];
      }
      const isUnsure = judgement.verdict === "unsure";
      const fix = judgement.owner.held
        ? forceCommand(judgement.owner)
        : isUnsure && !mayPass(loser, winner, survey.facts)
          ? whatWouldSettle(judgement, survey.facts)
          : "ledger gc";
      const message = `${port} is blocked by ${isUnsure ? "a pod that may be dead" : "a dead pod"}, ${nameOf(judgement.owner)}`;
      return [{ code: "shadowed", ...about, causedBy: judgement.owner.id, message, fix }];
    }),
  ),
);
