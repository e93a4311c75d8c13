// Ports that another pod or a server takes, and ports that nothing serves.

import { familyOf } from "../../cni/address.ts";
import { type Conflist, delegatesOf, isMultus, type PluginEntry, takesPorts } from "../../cni/conflist.ts";
import { describeForward, describePort, describePorts } from "../../cni/ports.ts";
import { indexBy } from "../../host/collections.ts";
import { advice } from "../../host/fix.ts";
import { liveRequests } from "../../trace/requests.ts";
import { isLeftToCilium } from "../../trace/without-rules.ts";
import { judge } from "../../verdict/judge.ts";
import { nameOf, ownerOfCached } from "../../verdict/owners.ts";
import { covers, isLiveRule, portRulesOf } from "../../verdict/port-rules.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { mayOvertake } from "../../verdict/reorder.ts";
import { describeTable, portKey } from "../../writers/rules.ts";
import { adviceForUnsure, evidenceOf, fixForHeld, GC, portOf } from "../advice.ts";
import { type Finding, type Note, needing } from "../findings.ts";

export const checkPortConflicts = needing([], (survey) =>
  portRulesOf(survey).flatMap(({ table, rules }) =>
    rules.flatMap((loser): Finding[] => {
      const winner = loser.beatenBy;
      if (!winner || !isLiveRule(loser)) return [];
      // podman gives a container's ports to each of its networks, and either rule leads to it.
      if (isLiveRule(winner) && winner.judgement.owner.id === loser.judgement.owner.id) return [];
      const { judgement } = winner;
      const port = portOf(loser.forward);
      const witnesses = evidenceOf(judgement, `on ${nameOf(judgement.owner)}, `);
      const rule = `first in ${describeTable(table)}: ${describeForward(winner.forward)}`;
      const about = {
        ...subjectOf(loser.judgement.owner),
        forwards: [loser.forward],
        evidence: [rule, ...witnesses.evidence],
        details: [rule, ...witnesses.details],
        // Of two live pods on one port, one still answers.
        isPartial:
          isLiveRule(winner) || !covers(winner, loser.forward) || winner.jump?.conditions !== loser.jump?.conditions,
      };
      if (isLiveRule(winner)) {
        const message = `${port} is also mapped by the live ${nameOf(judgement.owner)}, which gets the traffic`;
        return [
          { code: "conflict", ...about, message, ...advice("stop one of the two pods, or give it another hostPort") },
        ];
      }
      const isUnsure = judgement.verdict === "unsure";
      let fix = GC;
      if (judgement.owner.held) fix = fixForHeld(judgement);
      else if (isUnsure && !mayOvertake(loser, winner, survey.facts))
        fix = advice(adviceForUnsure(judgement, survey.facts));
      const message = `${port} is blocked by ${isUnsure ? "a pod that may be dead" : "a dead pod"}, ${nameOf(judgement.owner)}`;
      return [{ code: "shadowed", ...about, causedBy: judgement.owner.id, message, ...fix }];
    }),
  ),
);

/** If no plugin was given a pod's ports, only the result cache shows that the pod asked for them. */
export const checkPortmap = needing([], ({ facts }) =>
  [...Map.groupBy(facts.cache, ({ id }) => id).values()].flatMap((results): Finding[] => {
    const withPorts = results.find(({ askedFor = [] }) => askedFor.length > 0);
    if (!withPorts?.conflist || results.some(({ conflist }) => !conflist || mayServePorts(conflist))) return [];
    const judgement = judge(ownerOfCached(withPorts, facts), facts);
    if (
      judgement.verdict !== "live" ||
      facts.savedPortsOf(withPorts.id).length > 0 ||
      facts.listedAs(withPorts.id).some(({ runtime }) => /cri-?o/i.test(runtime.runtime))
    )
      return [];
    return [
      {
        code: "no-portmap",
        ...subjectOf(judgement.owner),
        message: `${describePorts(withPorts.askedFor ?? [])} is dead, since nothing in the pod's chain serves hostPorts`,
        evidence: [
          `it was added by ${withPorts.conflist.plugins.map(({ type }) => type).join(", ")}, of which none has the portMappings capability`,
        ],
        ports: withPorts.askedFor,
        ...advice("chain portmap with that capability, then delete the pod"),
      },
    ];
  }),
);

/** Cilium serves hostPorts by default only where it replaces kube-proxy. Its settings cannot be read on the node. */
export const checkCilium = needing(["hasKubeProxy"], ({ facts }, { hasKubeProxy }) =>
  (hasKubeProxy ? facts.cache.filter(isLeftToCilium) : []).flatMap((cached): Note[] => {
    const { owner, verdict } = judge(ownerOfCached(cached, facts), facts);
    const ports = cached.askedFor ?? [];
    const message = `${describePorts(ports)} may be dead, since Cilium by default serves hostPorts only where it replaces kube-proxy`;
    const evidence = [
      'kube-proxy has rules here, and the chain has no portmap; "cilium-dbg service list" shows whether Cilium has the port',
    ];
    return verdict === "live" ? [{ note: "cannot-tell", ...subjectOf(owner), ports, message, evidence }] : [];
  }),
);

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
            forwards: [forward],
            evidence: [`it listens on ${describePort(listener)}`],
          },
        ]
      : [];
  });
  return [...new Map(notes.map((note) => [note.message, note])).values()];
});

/** If Multus's delegate is defined elsewhere, it may have a portmap. Cilium reads hostPorts from the API. */
function mayServePorts(conflist: Conflist): boolean {
  const delegates = delegatesOf(conflist).map((each) => each.conflist);
  const serves = (plugin: PluginEntry) =>
    isMultus(plugin)
      ? delegates.length === 0
      : /cilium/.test(plugin.type) || (plugin.type !== "ledger" && takesPorts(plugin));
  return conflist.plugins.some(serves) || delegates.some(mayServePorts);
}
