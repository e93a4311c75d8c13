import { ledgerEntryOf } from "../../config/chains.ts";
import { needing } from "../check.ts";

export const checkLapsed = needing(["config", "watchedMode"], (_, { config, watchedMode }) => {
  const chain = config.chains.find((each) => each.kind !== "cached" && ledgerEntryOf(each)?.requireWatch === true);
  if (!chain || watchedMode) return [];
  return [
    {
      code: "lapsed",
      network: chain.name,
      message: "the plugin changes no rule, since the DaemonSet's pod that installed it has not run lately",
      evidence: [`the entry in ${chain.path} has requireWatch`],
      fix: "bring the pod back; or ledger uninstall; or ledger install, to keep it without the DaemonSet",
    },
  ];
});
