// The reference CNI plugins: portmap, and with it the main plugin's ipMasq rules and the firewall plugin's.

import { DNAT_CHAIN } from "../../cni/rule-names.ts";
import type { PortPlugin } from "../port-writer.ts";

export const portmap: PortPlugin = {
  isPlugin: true,
  usesCni: true,
  entryChain: DNAT_CHAIN,
  // A DEL fails if a rule or chain goes between its look and its write. With nftables that is nearly its whole run, so a
  // DEL that is about to start counts too.
  isAtWork: ({ calls, awaitingPortmap }, { backend }, id = "") =>
    calls.some((call) => call.id === id && (call.verb === "ADD" || call.verb === "DEL")) ||
    (backend === "nftables" && awaitingPortmap.includes(id)),
  howToRestore: (id) =>
    id ? "ledger repair" : "start any pod that has a hostPort, for which portmap writes that rule again",
  findDrivers: async (programs, search) => (await import("./drivers.ts")).findDrivers(programs, search),
  rewriteRules: async (...args) => (await import("./rewrite.ts")).rewriteRules(...args),
  loadParsers: () => import("./parsers.ts"),
};
