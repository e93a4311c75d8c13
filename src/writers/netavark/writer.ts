import { command } from "../../host/fix.ts";
import { shortId } from "../../host/text.ts";
import type { PortWriter } from "../port-writer.ts";
import { DNAT_ENTRY, RUN_DIR, TABLE } from "./names.ts";

const PROGRAM = "netavark";
/** netavark's other subcommands write no port rules, or are long-running services. */
const WRITING_COMMANDS = ["setup", "teardown", "firewall-reload"];

const reload = (id?: string) => command`podman network reload ${id ? shortId(id) : "--all"}`;

export const netavark: PortWriter = {
  name: "netavark",
  usesCni: false,
  entryChain: DNAT_ENTRY,
  nftTables: [TABLE],
  runDir: RUN_DIR,
  program: PROGRAM,
  load: () => import("./drivers.ts"),
  // A teardown deletes the link and the state file first, and then fails if one of its rules is gone. Its arguments do
  // not name the container, so any writing command counts.
  isAtWork: ({ commands }) =>
    commands.some(({ program, args }) => program === PROGRAM && args.some((arg) => WRITING_COMMANDS.includes(arg))),
  howToRestore: reload,
  // With nftables, the teardown of one container deletes the jump of every container on the same port.
  howToRemove: (id) =>
    `${id ? `run "podman rm --force ${shortId(id)}"` : "remove it in podman"}, then "${reload().fix}"`,
  isConfigured: async () => (await import("./podman.ts")).usesNetavark(),
  readSavedPorts: async () => (await import("./podman.ts")).readSavedPorts(),
  readNames: async () => (await import("./podman.ts")).readNames(),
  containerOf: async (pid) => (await import("./podman.ts")).containerOf(pid),
};
