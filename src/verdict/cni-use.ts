// What a survey shows of the node's use of CNI: which chains have pods, and which pods went through no chain.

import { type Chain, chainsNamed } from "../config/chains.ts";
import { distinctBy } from "../host/collections.ts";
import { writerOf } from "../writers/writers.ts";
import type { Listed } from "./indexes.ts";
import type { Survey } from "./survey.ts";

/**
 * The active chains, and the chains whose network has an owner. An owner with netavark's rules does not count, because
 * a netavark network may have the same name as a chain.
 */
export function chainsInUse({ judgements }: Survey, chains: Chain[]): Chain[] {
  const used = new Set(
    judgements
      .filter(({ owner }) => owner.groups.every((group) => writerOf(group).usesCni))
      .map(({ owner }) => owner.network),
  );
  return chains.filter(
    (chain) => chain.isActive || (used.has(chain.name) && chainsNamed(chains, chain.name).includes(chain)),
  );
}

/** The first chain in use for each network name. */
export const networksInUse = (survey: Survey, chains: Chain[]): Chain[] =>
  distinctBy(chainsInUse(survey, chains), ({ name }) => name);

/** The running sandboxes that have no rule, lease, record or cached result. */
export function untracedSandboxes({ facts, judgements }: Survey): Listed[] {
  const owners = new Set(judgements.map(({ owner }) => owner.id));
  const hasTrace = (id: string) => owners.has(id) || facts.recordsOf(id).length + facts.cacheOf(id).length > 0;
  // cri-dockerd lists Docker's sandboxes a second time. Keep Docker's own entry, which needs no further request.
  const isListedByDocker = (id: string) => facts.listedAs(id).some(({ runtime }) => runtime.protocol === "Docker");
  return facts.listings.flatMap((runtime) =>
    runtime.sandboxes
      .filter(({ id, state }) => state === "running" && !hasTrace(id))
      .filter(({ id }) => runtime.protocol === "Docker" || !isListedByDocker(id))
      .map((sandbox) => ({ runtime, sandbox })),
  );
}
