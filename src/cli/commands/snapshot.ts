import { gzipSync } from "node:zlib";
import manifest from "../../../package.json" with { type: "json" };
import { attempt, errorOf, hasCode, unwrap } from "../../host/failure.ts";
import { publishFile } from "../../host/files.ts";
import { nodeNameOf } from "../../kube/credentials.ts";
import { encodeSnapshot, MOST_SNAPSHOT_MIB } from "../../snapshot/format.ts";
import { recordNode } from "../../snapshot/record.ts";
import { type Command, EXIT } from "../command.ts";
import { liveNode } from "../open-node.ts";
import { report } from "../render/text.ts";

export default {
  usage: "[--output FILE] [--kubeconfig FILE] [--node-name NAME]",
  about: [
    "Saves all that doctor, list and explain read, with the recent journal, as JSON. Without --output it is printed, and a name that ends in .gz is gzipped.",
    "Those commands take the file with --snapshot, on any machine and without root. It holds the node's firewall rules,",
    "addresses and pod names, and no token, annotation or unknown value of a conflist. Changes nothing.",
  ].join(" "),
  flags: ["output", "kubeconfig", "node-name"],
  examples: ["ledger snapshot --output node.json.gz", "ledger doctor --snapshot node.json.gz"],
  async run(context) {
    const { flags, programs, stdio } = context;
    const node = nodeNameOf(flags["node-name"]);
    const recorded = await recordNode(programs, (netfilter) => liveNode(context, netfilter));
    const json = encodeSnapshot({ version: manifest.version, node, ...recorded });
    if (Buffer.byteLength(json) > MOST_SNAPSHOT_MIB * 2 ** 20)
      throw new Error(`the snapshot would hold more than ${MOST_SNAPSHOT_MIB} MiB, which ledger does not read`);
    const { output } = flags;
    if (!output || flags["dry-run"]) {
      stdio.out(json);
      return EXIT.ok;
    }
    const saved = attempt(() => publishFile(output, output.endsWith(".gz") ? gzipSync(json) : json, 0o600));
    if (hasCode(errorOf(saved), "EROFS"))
      throw new Error(`${output} is on a read-only file system; leave out --output and redirect the standard output`);
    unwrap(saved);
    return report(context, { json: { output, node }, lines: () => [`Saved the node ${node} to ${output}.`] });
  },
} satisfies Command;
