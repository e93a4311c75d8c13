// Findings about owners that want the same port.

import { describeForward, describePort, overlap } from "../cni/ports.ts";
import { describeTable, portKey, type Route, type RuleGroup, routesOf, type Table } from "../firewall/rules.ts";
import { distinct } from "../host/text.ts";
import { subjectOf } from "../sweep/outcome.ts";
import type { Survey } from "../sweep/survey.ts";
import type { Judgement } from "../verdict/judge.ts";
import { evidenceOf, whatWouldSettle } from "./checks/owners.ts";
import { type Finding, forceCommand, nameOf } from "./findings.ts";

export interface Contender extends Route {
  judgement: Judgement;
  /** The earlier rule that takes this one's packets. */
  beatenBy?: Contender;
}

export interface Contest {
  table: Table;
  port: string;
  /** In the order in which a packet meets them. */
  contenders: Contender[];
}

export function contestsOf({ rules, judgements }: Survey): Contest[] {
  const judgementOf = new Map<RuleGroup, Judgement>(
    judgements.flatMap((judgement) => judgement.owner.groups.map((group) => [group, judgement] as const)),
  );
  return rules.tables.flatMap((table) => {
    const byPort = Map.groupBy(routesOf(table.groups), ({ forward }) => portKey(forward.protocol, forward.hostPort));
    return [...byPort].map(([port, routes]) => {
      const contenders: Contender[] = [];
      for (const route of routes) {
        const judgement = judgementOf.get(route.group);
        if (judgement)
          contenders.push({ ...route, judgement, beatenBy: contenders.find((first) => competes(first, route)) });
      }
      return { table, port, contenders };
    });
  });
}

/** Jumps with different conditions are taken to be meant for different packets. */
function competes(a: Route, b: Route): boolean {
  const [mine, theirs] = [a.jump?.conditions, b.jump?.conditions];
  return overlap(a.forward, b.forward) && (!mine || !theirs || mine === theirs);
}

const isLive = ({ judgement, forward }: Contender) =>
  judgement.verdict === "live" && !judgement.outdated.includes(forward.address);

export function contestFindings(survey: Survey): Finding[] {
  return contestsOf(survey).flatMap(({ table, contenders }) =>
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
}

/** portmap's DEL cleans only the backend that it would write to now. */
export function backendFindings({ rules, evidence }: Survey, selected?: string): Finding[] {
  const inUse = rules.tables.filter(({ groups }) => groups.some(({ purpose }) => purpose === "hostport"));
  const latest = evidence.records.filter(({ firewall }) => firewall).toSorted((a, b) => a.time.localeCompare(b.time));
  const withRules = distinct<string>(inUse.map(({ backend }) => backend));
  const next = latest.at(-1)?.firewall?.backend ?? (withRules.includes("nftables") ? undefined : selected);
  const backends = distinct([...withRules, ...(next ? [next] : [])]);
  if (backends.length < 2) return [];
  return [
    {
      code: "split-backend",
      message: `hostPort rules are split between ${backends.join(" and ")}`,
      evidence: [
        ...inUse.map((table) => `${describeTable(table)} has rules`),
        ...(next ? [`new pods' rules go to ${next}`] : []),
      ],
      fix: "make the runtime's PATH select one iptables mode, recreate the pods of the other, then: ledger gc",
    },
  ];
}
