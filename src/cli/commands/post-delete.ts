import { Failure } from "../../host/failure.ts";
import { awaitPodsEnd, clearConditions, deleteAccount } from "../../kube/cleanup.ts";
import type { ClusterCommand } from "../command.ts";
import { report } from "../render/text.ts";

export default {
  usage: "--daemon-set NAMESPACE/NAME [--node-condition] [--kubeconfig FILE] [--context NAME]",
  about: [
    "helm uninstall keeps the pods' service account, so that each pod can take its report off its Node as it leaves.",
    "This waits for those pods, and then deletes the account, its rights and its admission policy.",
  ].join(" "),
  flags: ["daemon-set", "node-condition", "kubeconfig", "context"],
  examples: ["ledger post-delete --daemon-set kube-system/ledger"],
  async ask(api, io) {
    const { "daemon-set": daemonSet, "node-condition": hasCondition, "dry-run": dryRun = false } = io.flags;
    if (!daemonSet) throw new Failure("usage", "post-delete needs --daemon-set");
    await awaitPodsEnd(api, daemonSet);
    const nodes = hasCondition ? await clearConditions(api, dryRun) : [];
    if (!dryRun) await deleteAccount(api, daemonSet);
    return report(io, {
      json: { dryRun, nodes },
      lines: () => [`${dryRun ? "Would delete" : "Deleted"} the account, its rights and its admission policy.`],
    });
  },
} satisfies ClusterCommand;
