// What a survey shows of the node's use of CNI: which chains have pods, and which pods went through no chain.

import { type Chain, chainsNamed } from "../config/chains.ts";
import { distinctBy } from "../host/collections.ts";
import { writerOf } from "../writers/writers.ts";
import type { Listed } from "./indexes.ts";
import type { Survey } from "./survey.ts";

/**
 * The active chains, and the chains whose network has an owner. A network of netavark's or Docker's may have the same
 * name as a chain, and does not count.
 */
export function chainsInUse(survey: Survey, chains: Chain[]): Chain[] {
  const used = new Set(cniOwnersIn(survey).map(({ network }) => network));
  return chains.filter(
    (chain) => chain.isActive || (used.has(chain.name) && chainsNamed(chains, chain.name).includes(chain)),
  );
}

/** The first chain in use for each network name. */
export const networksInUse = (survey: Survey, chains: Chain[]): Chain[] =>
  distinctBy(chainsInUse(survey, chains), ({ name }) => name);

/** The running sandboxes that have no rule, lease, record or cached result. */
export function untracedSandboxes(survey: Survey): Listed[] {
  const { facts } = survey;
  const owners = new Set(cniOwnersIn(survey).map(({ id }) => id));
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

const cniOwnersIn = ({ facts, judgements }: Survey) =>
  judgements
    .map(({ owner }) => owner)
    .filter(({ groups }) => groups.every((group) => writerOf(group).usesCni))
    .filter(({ id, network }) => !facts.endpointsOf(id).some((endpoint) => endpoint.network === network));
