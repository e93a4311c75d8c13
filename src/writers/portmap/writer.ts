// The reference CNI plugins: portmap, and with it the main plugin's ipMasq rules and the firewall plugin's.

import { DNAT_CHAIN } from "../../cni/rule-names.ts";
import { advice, command } from "../../host/fix.ts";
import type { PortPlugin } from "../port-writer.ts";
import { HOSTPORTS, MASQUERADE } from "./names.ts";

export const portmap: PortPlugin = {
  name: "portmap",
  usesCni: true,
  entryChain: DNAT_CHAIN,
  nftTables: [...Object.values(HOSTPORTS), MASQUERADE],
  load: async () => ({
    ...(await import("./nftables.ts")),
    ...(await import("./iptables-driver.ts")),
    parseIptables: (await import("./iptables.ts")).parseTable,
    asWritten: (await import("./iptables.ts")).asWritten,
  }),
  // portmap's DEL fails if a rule or chain is removed between its listing and its write. With nftables that window is
  // nearly its whole run, so a DEL that is about to start counts too.
  isAtWork: ({ calls, awaitingPortmap }, { backend }, id = "") =>
    calls.some((call) => call.id === id && (call.verb === "ADD" || call.verb === "DEL")) ||
    (backend === "nftables" && awaitingPortmap.includes(id)),
  howToRestore: (id) =>
    id ? command`ledger repair` : advice("start any pod that has a hostPort, for which portmap writes that rule again"),
  findDrivers: async (...args) => (await import("./drivers.ts")).findDrivers(...args),
  readOwnRules: async (...args) => (await import("./drivers.ts")).readOwnRules(...args),
  probeRules: async (record) => (await import("./probe.ts")).probeRules(record),
  rewriteRules: async (...args) => (await import("./rewrite.ts")).rewriteRules(...args),
};
