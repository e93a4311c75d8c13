import { type Chain, chainsNamed } from "../config/chains.ts";
import { distinctBy } from "../host/collections.ts";
import type { Survey } from "../verdict/inquiry.ts";
import { writerOf } from "../writers/writers.ts";

/** The active chains, and those of which any pod has left a trace. A network of netavark's may share its name with one. */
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

export const installCommand = ({ isActive, name }: Chain): string =>
  `ledger install${isActive ? "" : ` --network ${name}`}`;

export const describeChain = ({ path, plugins, dropIns }: Chain): string =>
  `${path}${dropIns.length > 0 ? ", with its drop-ins," : ""} chains ${plugins.map(({ type }) => type).join(", ")}`;

/** The first of each name. */
export const networksInUse = (survey: Survey, chains: Chain[]): Chain[] =>
  distinctBy(chainsInUse(survey, chains), ({ name }) => name);
