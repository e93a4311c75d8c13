import type { Chain } from "../config/chains.ts";
import { chainsNamed } from "../config/chains.ts";
import type { Survey } from "../verdict/inquiry.ts";
import type { Result } from "./findings.ts";
import { orUnchecked } from "./findings.ts";

/** The active chains, and those of which any pod has left a trace. */
export function chainsInUse({ judgements }: Survey, chains: Chain[]): Chain[] {
  const used = new Set(judgements.map(({ owner }) => owner.network));
  return chains.filter(
    (chain) => chain.isActive || (used.has(chain.name) && chainsNamed(chains, chain.name).includes(chain)),
  );
}

export const installCommand = ({ isActive, name }: Chain): string =>
  `ledger install${isActive ? "" : ` --network ${name}`}`;

export const describeChain = ({ path, plugins, dropIns }: Chain): string =>
  `${path}${dropIns.length > 0 ? ", with its drop-ins," : ""} chains ${plugins.map(({ type }) => type).join(", ")}`;

/** Runs a check once for each network in use. One that throws does not hide what the others find. */
export async function forEachNetwork(
  what: string,
  survey: Survey,
  chains: Chain[],
  check: (chain: Chain) => Result[],
): Promise<Result[]> {
  const networks = [...Map.groupBy(chainsInUse(survey, chains), ({ name }) => name).values()].flatMap(
    ([first]) => first ?? [],
  );
  return (
    await Promise.all(networks.map((chain) => orUnchecked(`${what} of ${chain.name}`, () => check(chain))))
  ).flat();
}
