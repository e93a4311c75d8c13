import { advice } from "../../host/fix.ts";
import { shortId } from "../../host/text.ts";
import type { PortWriter } from "../port-writer.ts";
import { CHAIN, RUN_DIR } from "./names.ts";

export const docker: PortWriter = {
  name: "Docker",
  usesCni: false,
  entryChain: CHAIN,
  // Docker 29 fills its nftables chains anew at each change, so no rule there stays stale.
  nftTables: [],
  runDir: RUN_DIR,
  load: () => import("./iptables.ts"),
  // dockerd only logs a failed deletion, so we cannot make it fail.
  isAtWork: () => false,
  // Only a start of dockerd writes the chains that its containers share.
  howToRestore: (id) =>
    advice(
      `restart dockerd, which stops every container unless live-restore is on: "systemctl restart docker${id ? `; docker start ${shortId(id)}` : ""}"`,
    ),
  isConfigured: async () => (await import("./settings.ts")).isInstalled(),
  readPublished: async ({ protocol, socket }, signal) =>
    protocol === "Docker" ? (await import("./daemon.ts")).readPublished(socket, signal) : undefined,
};
