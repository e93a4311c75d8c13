import { askReaders } from "../../runtimes/layout.ts";
import { describeRuntime } from "../../runtimes/runtime.ts";
import type { Statuses } from "../../runtimes/status.ts";
import { outdatedIn } from "../../runtimes/status.ts";
import type { Check } from "../findings.ts";

/** Whether containerd runs the entry that is on disk. It misses a change to a drop-in or behind a symlink. */
export const checkLoadedChains: Check = async (_, { cni, layout, settings }) => {
  const outdated = ({ answered }: Statuses) =>
    answered.flatMap((status) => outdatedIn(status, cni().chains).map((network) => ({ status, network })));
  if (outdated(layout.runtimes).length === 0) return [];
  // That answer is from before this round of `watch`, which may have changed the chain.
  const now = await askReaders({ settings, layout });
  return outdated(now).map(({ status, network }) => ({
    code: "not-in-chain",
    network,
    message: `${status.runtime} has not loaded the present configuration of ${network}`,
    evidence: [`${describeRuntime(status)} runs another ledger entry than ${layout.confDir} has`],
    fix: "ledger install",
  }));
};
