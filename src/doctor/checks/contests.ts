// Findings about owners that want the same port.

import { describeForward, describePort } from "../../cni/ports.ts";
import { describeTable } from "../../firewall/rules.ts";
import { type Contender, contestsOf } from "../../verdict/contests.ts";
import { nameOf, subjectOf } from "../../verdict/owners.ts";
import { evidenceOf, forceCommand, whatWouldSettle } from "../advice.ts";
import type { Check, Finding } from "../findings.ts";

const isLive = ({ judgement, forward }: Contender) =>
  judgement.verdict === "live" && !judgement.outdated.includes(forward.address);

export const checkContests: Check = (survey) =>
  contestsOf(survey).flatMap(({ table, contenders }) =>
    contenders.flatMap((loser): Finding[] => {
      const winner = loser.beatenBy;
      if (!winner || !isLive(loser) || (isLive(winner) && winner.judgement === loser.judgement)) return [];
      const { judgement } = winner;
      const port = `${describePort(loser.forward)} (${table.family})`;
      const evidence = [
        `first in ${describeTable(table)}: ${describeForward(winner.forward)}`,
        ...evidenceOf(judgement).map((line) => `on ${nameOf(judgement.owner)}, ${line}`),
      ];
      const about = { ...subjectOf(loser.judgement.owner), evidence };
      if (isLive(winner)) {
        const message = `${port} is also mapped by the live ${nameOf(judgement.owner)}, which gets the traffic`;
        return [{ code: "conflict", ...about, message, fix: "stop one of the two pods, or give it another hostPort" }];
      }
      const isUnsure = judgement.verdict === "unsure";
      const fix = judgement.owner.held
        ? forceCommand(judgement.owner)
        : isUnsure
          ? whatWouldSettle(judgement)
          : "ledger gc";
      const message = `${port} is blocked by ${isUnsure ? "an unsure" : "a stale"} rule of ${nameOf(judgement.owner)}`;
      return [{ code: "shadowed", ...about, message, fix }];
    }),
  );
