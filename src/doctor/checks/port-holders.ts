import { describePorts } from "../../cni/ports.ts";
import { isOlderThan } from "../../host/boot-stamp.ts";
import { unread } from "../../verdict/evidence.ts";
import { needing } from "../check.ts";

/** The holder starts just ahead of the container's ADD. */
const STARTING_SECONDS = 10;

export const checkPortHolders = needing(["portHolders"], ({ facts, judgements }, { portHolders }) => {
  // Without those a live container may leave no trace. That they failed is reported by itself.
  if (facts.evidence.rules.failures.length > 0 || unread(facts.evidence, "leases", "ledger", "namespaces")) return [];
  const mayLive = (id: string) =>
    facts.claimsBy(id).length > 0 || judgements.some(({ owner, verdict }) => owner.id === id && verdict !== "stale");
  return portHolders
    .filter(({ id, writtenMs }) => !mayLive(id) && isOlderThan(STARTING_SECONDS, writtenMs, facts.now))
    .map(({ id, pid, ports }) => ({
      code: "leaked-port-holder",
      id,
      message: `no container can publish ${describePorts(ports)}, since nerdctl's holder of it has outlived its container`,
      evidence: [`process ${pid}, a sleep, has the socket`],
      fix: `kill ${pid}`,
    }));
});
