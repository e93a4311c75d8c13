// What dead and unsure pods have left: rules, leases, namespaces and result files.

import { describeForward } from "../../cni/ports.ts";
import { distinct } from "../../host/collections.ts";
import { abridge, count } from "../../host/text.ts";
import type { Netns } from "../../netns/netns.ts";
import type { Facts } from "../../verdict/facts.ts";
import type { Judgement } from "../../verdict/judge.ts";
import { whyUnneeded } from "../../verdict/leftovers.ts";
import { handleOf, hasHostPorts, type Owner } from "../../verdict/owners.ts";
import { deadAddresses, hasDeadMasquerade, leakedLeases } from "../../verdict/plan.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { forwardsOf } from "../../writers/rules.ts";
import { adviceForUnsure, evidenceOf, forceCommand } from "../advice.ts";
import { type Finding, needing } from "../findings.ts";

/** Fewer old result files than this are not worth a note. */
const MIN_OLD_RESULTS = 20;

export const checkOwners = needing([], ({ judgements, facts }) =>
  judgements.flatMap((judgement) => findingsOnOwner(judgement, facts)),
);

export const checkDamagedResults = needing(["resultFiles"], ({ facts }, { resultFiles }) =>
  resultFiles
    .filter((file) => file.damage && whyUnneeded(file, facts))
    .map(({ path, damage, id }) => ({
      code: "bad-cache",
      id,
      message: `a sandbox cannot be deleted, since libcni before 1.2 fails each DEL on its ${damage} result file`,
      evidence: [path],
      fix: "ledger gc --all",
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
  const finding = (code: Finding["code"], message: string, fix: string): Finding[] => [
    { code, ...subjectOf(owner), message, ...evidenceOf(judgement), fix },
  ];
  if (owner.held && owner.removable !== "nothing") {
    return finding(
      "held",
      `ledger undo has put a hold on it, so sweeps skip it; its verdict is ${verdict}`,
      forceCommand(owner),
    );
  }
  if (verdict === "unsure" && hasHostPorts(owner)) {
    return finding(
      "unsure",
      `its rules are kept, since it is not proven dead: ${reason}`,
      adviceForUnsure(judgement, facts),
    );
  }
  const dead = deadAddresses(judgement);
  const deadForwards = forwardsOf(owner.groups).filter(({ address }) => dead.includes(address));
  const ports = abridge(deadForwards.map(describeForward), 4, ", ") || "a chain without ports";
  const leaked = leakedLeases(judgement, facts).map(({ address }) => address);
  const idle = verdict === "stale" ? judgement.uses.filter(({ state }) => state === "idle") : [];
  const [netns] = facts.holdersOf(idle[0]?.address).filter((each) => !facts.otherContainerIn(each, owner.id));
  return [
    ...(netns
      ? finding(
          "leaked-namespace",
          `a dead sandbox's namespace still holds ${idle.map(({ address }) => address).join(", ")}`,
          `${namespaceCleanupFor(owner, netns, facts)}, then: ledger gc --all`,
        )
      : []),
    ...((verdict === "stale" && hasHostPorts(owner)) || deadForwards.length > 0
      ? finding("stale", `rules lead to a dead pod: ${ports}`, "ledger gc")
      : []),
    ...(hasDeadMasquerade(judgement)
      ? finding("stale", "the ipMasq rules of a dead pod remain", "ledger gc --all")
      : []),
    ...(leaked.length > 0
      ? finding("leaked-lease", `a dead pod keeps ${leaked.join(", ")} leased`, "ledger gc --all")
      : []),
  ];
}

function namespaceCleanupFor(owner: Owner, { mounts, hostLinks }: Netns, facts: Facts): string {
  if (facts.listedAs(owner.id).length > 0) return `crictl stopp ${handleOf(owner)}`;
  return mounts[0] ? `umount ${mounts[0]}` : `ip link delete ${hostLinks[0]?.name}`;
}
