import { describeChain } from "../advice.ts";
import { needing } from "../check.ts";

/** The file is in /run, so a reboot takes it, and it stays away for as long as flannel's daemon cannot start. */
export const checkSubnetFile = needing(["networks"], (_, { networks }) =>
  networks
    .filter(({ chain, absentSubnetFile }) => chain.isActive && absentSubnetFile)
    .map(({ chain, absentSubnetFile }) => ({
      code: "bad-config",
      network: chain.name,
      message: `no pod can start on ${chain.name}, since flannel's ${absentSubnetFile} is not there`,
      evidence: [describeChain(chain)],
      fix: `start flannel's daemon on this node, which writes it; if flannel was uninstalled, move ${chain.path} away`,
    })),
);
