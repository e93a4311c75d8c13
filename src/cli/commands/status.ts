import { readFleet } from "../../kube/fleet.ts";
import { statusOfFleet } from "../../kube/fleet-status.ts";
import { type ClusterCommand, EXIT } from "../command.ts";
import { fleetLines } from "../render/fleet.ts";
import { report } from "../render/text.ts";

export default {
  usage: "[--kubeconfig FILE] [--context NAME]",
  about: [
    "Shows what runs on each node of a cluster, and its dead ports. Nodes in trouble come first, and the others are summed",
    "up unless --verbose is given. It uses kubectl's kubeconfig, needs no root, and changes nothing.",
    "Linked as kubectl-ledger, the binary is a kubectl plugin.",
  ].join(" "),
  flags: ["kubeconfig", "context"],
  examples: ["ledger status", "kubectl ledger status --context staging --json"],
  async ask(api, io) {
    const nodes = statusOfFleet(await readFleet(api));
    report(io, { json: { nodes }, lines: () => fleetLines(nodes, Date.now(), io.flags.verbose) });
    if (nodes.some(({ troubles }) => troubles.length > 0)) return EXIT.trouble;
    return nodes.some(({ state }) => state === "healthy") ? EXIT.ok : EXIT.notInstalled;
  },
} satisfies ClusterCommand;
