import { count } from "../../host/text.ts";
import { isNested } from "../../verdict/claims.ts";
import { describeNetns } from "../../verdict/coverage.ts";
import { nameOf } from "../../verdict/owners.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { needing } from "../check.ts";
import type { Finding } from "../findings.ts";

/** It happens when host-local's files are lost under running pods. */
export const checkDuplicates = needing([], ({ judgements, facts }) => {
  const live = judgements.filter(({ verdict }) => verdict === "live");
  const claims = live.flatMap(({ owner, outdated }) =>
    owner.addresses.flatMap((address) => (outdated.includes(address) ? [] : { address, owner })),
  );
  return [...Map.groupBy(claims, ({ address, owner }) => `${owner.network} ${address}`).values()].flatMap(
    (same): Finding[] => {
      const [first] = same;
      if (!first) return [];
      const { address, owner } = first;
      const holders = facts.holdersOf(address).filter((netns) => netns.pids.length > 0 && !isNested(netns));
      // The second may have left no trace of its own. Then only its place on the same bridge shows its network.
      const bridge = facts.bridgeFor(address);
      const onBridge = holders.filter(({ hostLinks }) =>
        hostLinks.some(({ master }) => bridge && master === bridge.index),
      );
      const users = same.length > 1 ? holders : onBridge;
      if (users.length < 2) return [];
      return [
        {
          code: "duplicate-address",
          ...subjectOf(owner),
          message: `${count(users.length, "live pod")} have ${address}, so its packets go to either`,
          evidence: [
            `it is named for ${same.map((each) => nameOf(each.owner)).join(", ")}`,
            ...users.map((netns) => `${describeNetns(netns)} holds it`),
          ],
          fix: "delete these pods, so that they are made anew",
        },
      ];
    },
  );
});
