// What dead and unsure pods have left: rules, leases, namespaces and result files.

import { describeForward, describePorts, type Forward } from "../../cni/ports.ts";
import { ledgerEntryOf } from "../../config/chains.ts";
import { distinct } from "../../host/collections.ts";
import { advice, command, type Fix, inTurn } from "../../host/fix.ts";
import { abridge, count } from "../../host/text.ts";
import type { Netns } from "../../netns/netns.ts";
import { mayBeOurs } from "../../verdict/coverage.ts";
import type { Facts } from "../../verdict/facts.ts";
import type { Judgement } from "../../verdict/judge.ts";
import { whyUnneeded } from "../../verdict/leftovers.ts";
import { handleOf, hasHostPorts, type Owner } from "../../verdict/owners.ts";
import { deadAddresses, hasDeadMasquerade, leakedLeases } from "../../verdict/plan.ts";
import { withheldPorts } from "../../verdict/port-rules.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { forwardsOf } from "../../writers/rules.ts";
import { adviceForUnsure, evidenceOf, fixForHeld, GC, GC_ALL } from "../advice.ts";
import { type Finding, needing } from "../findings.ts";

/** Fewer old result files than this are not worth a note. */
const MIN_OLD_RESULTS = 20;

export const checkOwners = needing([], ({ judgements, facts }) =>
  judgements.flatMap((judgement) => findingsOnOwner(judgement, facts)),
);

/** A leaked port is harmless until a pod wants it. Only an entry in the chain can see that a pod fails to start. */
export const checkBlockedStarts = needing(["failedStarts", "config"], ({ judgements }, { failedStarts, config }) => {
  const leaks = judgements.filter((judgement) => withheldPorts(judgement).length > 0);
  const failed = failedStarts.filter((id) => !leaks.some(({ owner }) => owner.id === id));
  const seesStarts = config.chains.some((chain) => chain.isActive && ledgerEntryOf(chain));
  if (seesStarts && failed.length === 0) return [];
  return leaks.map((judgement) => {
    const { evidence, details } = evidenceOf(judgement);
    const forwards = withheldPorts(judgement);
    const starts = seesStarts
      ? `${count(failed.length, "pod")} ended straight after the ADD in the last two minutes`
      : "without an entry in the chain, ledger cannot see whether a pod is trying";
    return {
      code: "blocks-start",
      ...subjectOf(judgement.owner),
      message: `no pod with the hostPort ${describePorts(forwards)} can start, since a dead pod still has it`,
      evidence: [starts, ...evidence],
      details,
      forwards,
      ...(judgement.owner.held ? fixForHeld(judgement) : GC),
    };
  });
});

export const checkDamagedResults = needing(["resultFiles"], ({ facts }, { resultFiles }) =>
  resultFiles
    .filter((file) => file.damage && whyUnneeded(file, facts))
    .map(({ path, damage, id }) => ({
      code: "bad-cache",
      id,
      message: `a sandbox cannot be deleted, since libcni before 1.2 fails each DEL on its ${damage} result file`,
      evidence: [path],
      ...GC_ALL,
    })),
);

export const checkOldResults = needing(["resultFiles"], ({ facts }, { resultFiles }) => {
  const old = resultFiles.filter((file) => !file.damage && whyUnneeded(file, facts));
  const message = `${count(old.length, "result file")} of dead pods remain; ledger gc --all collects them`;
  return old.length < MIN_OLD_RESULTS
    ? []
    : [{ note: "old-cache", message, evidence: distinct(old.map(({ path }) => path.replace(/\/[^/]*$/, ""))) }];
});

function findingsOnOwner(judgement: Judgement, facts: Facts): Finding[] {
  const { owner, verdict, reason } = judgement;
  const finding = (code: Finding["code"], message: string, fix: Fix, forwards?: Forward[]): Finding[] => [
    { code, ...subjectOf(owner), message, ...evidenceOf(judgement), forwards, ...fix },
  ];
  // A sweep would not change a live pod, so its hold is no finding.
  if (owner.held && owner.removable !== "nothing" && verdict !== "live") {
    return finding(
      "held",
      `ledger undo has put a hold on it, so sweeps skip it; its verdict is ${verdict}`,
      fixForHeld(judgement),
      forwardsOf(owner.groups),
    );
  }
  if (verdict === "unsure" && hasHostPorts(owner)) {
    return finding(
      "unsure",
      `its rules are kept, since it is not proven dead: ${reason}`,
      advice(adviceForUnsure(judgement, facts)),
      forwardsOf(owner.groups),
    );
  }
  const dead = deadAddresses(judgement);
  const deadForwards = forwardsOf(owner.groups).filter(({ address }) => dead.includes(address));
  const ports = abridge(deadForwards.map(describeForward), 4, ", ") || "a chain without ports";
  const leaked = leakedLeases(judgement, facts).map(({ address }) => address);
  const idle = verdict === "stale" ? judgement.uses.filter(({ state }) => state === "idle") : [];
  const [netns] = facts
    .holdersOf(idle[0]?.address)
    .filter(
      (each) => each.pids.length === 0 && mayBeOurs(each, owner, facts) && !facts.otherContainerIn(each, owner.id),
    );
  return [
    ...(netns
      ? finding(
          "leaked-namespace",
          `a dead sandbox's namespace still holds ${idle.map(({ address }) => address).join(", ")}`,
          namespaceCleanupFor(owner, netns, facts),
        )
      : []),
    ...((verdict === "stale" && hasHostPorts(owner)) || deadForwards.length > 0
      ? finding("stale", `rules lead to a dead pod: ${ports}`, GC, deadForwards)
      : []),
    ...(hasDeadMasquerade(judgement) ? finding("stale", "the ipMasq rules of a dead pod remain", GC_ALL) : []),
    ...(leaked.length > 0 ? finding("leaked-lease", `a dead pod keeps ${leaked.join(", ")} leased`, GC_ALL) : []),
  ];
}

function namespaceCleanupFor(owner: Owner, { mounts: [mount], hostLinks: [link] }: Netns, facts: Facts): Fix {
  if (facts.listedAs(owner.id).length > 0) return inTurn(command`crictl stopp ${handleOf(owner)}`, GC_ALL);
  if (mount) return inTurn(command`umount ${mount}`, GC_ALL);
  return link
    ? inTurn(command`ip link delete ${link.name}`, GC_ALL)
    : advice(`end whatever keeps it open, then run "${GC_ALL.fix}"`);
}
