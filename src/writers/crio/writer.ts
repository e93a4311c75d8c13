import { advice, RECREATE_POD } from "../../host/fix.ts";
import { base32Hash } from "../../host/hash.ts";
import type { PortWriter } from "../port-writer.ts";
import { DNAT_ENTRY, RUN_DIR, TABLES } from "./names.ts";

export const crio: PortWriter = {
  name: "CRI-O",
  usesCni: true,
  entryChain: DNAT_ENTRY,
  nftTables: Object.values(TABLES),
  runDir: RUN_DIR,
  load: () => import("./drivers.ts"),
  // CRI-O writes a pod's rules in one transaction, and only logs a failed removal, so we cannot make it fail.
  isAtWork: () => false,
  howToRestore: (id) =>
    id ? RECREATE_POD : advice("start any pod that has a hostPort, for which CRI-O writes that rule again"),
  markOf: (text) => base32Hash(text, 16),
  readSavedPorts: async (ids, runRoot) => (await import("./sandboxes.ts")).readSavedPorts(new Set(ids), runRoot),
  probeRuntimeMappings: async () => (await import("./probe.ts")).probeRuntimeMappings(),
};
