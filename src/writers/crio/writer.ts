import type { PortWriter } from "../port-writer.ts";
import { DNAT_ENTRY, RUN_DIR, TABLES } from "./names.ts";

export const crio: PortWriter = {
  isPlugin: false,
  usesCni: true,
  entryChain: DNAT_ENTRY,
  // It writes a pod's rules in one transaction, and only logs a removal that fails.
  isAtWork: () => false,
  howToRestore: (id) =>
    id
      ? "delete the pod, so that it is made anew"
      : "start any pod that has a hostPort, for which CRI-O writes that rule again",
  async findDrivers(programs, search) {
    const traces = { entryChain: DNAT_ENTRY, nftTables: Object.values(TABLES), runDir: RUN_DIR };
    const { findDriversBy } = await import("../find-drivers.ts");
    return findDriversBy("CRI-O", traces, () => import("./drivers.ts"), programs, search);
  },
  loadParsers: () => import("./drivers.ts"),
  readPublications: async (ids, runRoot) => (await import("./sandboxes.ts")).readPublications(new Set(ids), runRoot),
};
