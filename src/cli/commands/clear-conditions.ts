import { count } from "../../host/text.ts";
import { clearConditions } from "../../kube/cleanup.ts";
import type { ClusterCommand } from "../command.ts";
import { report } from "../render/text.ts";

export default {
  usage: "[--kubeconfig FILE] [--context NAME] [--dry-run]",
  about: "Takes the condition HostPortProblem off every Node. A DaemonSet's pod that still keeps it puts it back.",
  flags: ["kubeconfig", "context"],
  examples: ["ledger clear-conditions"],
  async ask(api, io) {
    const dryRun = io.flags["dry-run"] ?? false;
    const nodes = await clearConditions(api, dryRun);
    return report(io, {
      json: { dryRun, nodes },
      lines: () => [`${dryRun ? "Would take" : "Took"} the condition off ${count(nodes.length, "Node")}.`],
    });
  },
} satisfies ClusterCommand;
