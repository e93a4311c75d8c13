import { describeRuntime } from "../../runtimes/runtime.ts";
import { needing } from "../check.ts";

/** Whether containerd runs the entry that is on disk. It misses a change to a drop-in or behind a symlink. */
export const checkLoadedChains = needing(["config", "outdatedChains"], (_, { config, outdatedChains }) =>
  outdatedChains.map(({ runtime, network }) => ({
    code: "not-in-chain",
    network,
    message: `${runtime.runtime} has not loaded the present configuration of ${network}`,
    evidence: [`${describeRuntime(runtime)} runs another ledger entry than ${config.confDir} has`],
    fix: "ledger install",
  })),
);
