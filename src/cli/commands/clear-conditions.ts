import { inBlocks } from "../../host/collections.ts";
import { count } from "../../host/text.ts";
import { nodesWithCondition, removeCondition } from "../../kube/condition.ts";
import { requireApi } from "../cluster.ts";
import type { Command } from "../command.ts";
import { report } from "../render/text.ts";

const AT_ONCE = 20;

export default {
  usage: "[--kubeconfig FILE] [--dry-run]",
  about: [
    "Takes the condition HostPortProblem off every Node. A watch that still keeps it puts it back within five minutes.",
    "The chart runs this when its release is deleted, since its pods have lost their rights by then.",
  ].join("\n"),
  needsStoreOnly: true,
  flags: ["kubeconfig"],
  examples: ["ledger clear-conditions --kubeconfig ~/.kube/config"],
  async run(context) {
    const dryRun = context.flags["dry-run"] ?? false;
    const api = await requireApi(context.flags, "clear-conditions");
    const nodes = await nodesWithCondition(api);
    for (const block of inBlocks(dryRun ? [] : nodes, AT_ONCE))
      await Promise.all(block.map((node) => removeCondition(api, node)));
    return report(context, {
      json: { dryRun, nodes },
      lines: () => [`${dryRun ? "Would take" : "Took"} the condition off ${count(nodes.length, "Node")}.`],
    });
  },
} satisfies Command;
