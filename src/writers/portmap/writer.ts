// The reference CNI plugins: portmap, and with it the main plugin's ipMasq rules and the firewall plugin's.

import type { PortWriter } from "../port-writer.ts";
import { DNAT_CHAIN, IP_MASQ_CHAIN } from "./iptables/names.ts";

export const portmap: PortWriter = {
  isPlugin: true,
  usesCni: true,
  entryChain: DNAT_CHAIN,
  isAtWork({ calls, awaitingPortmap }, { backend, rules, dropsChain = "" }, id = "") {
    const isRunning = (verb: string) => calls.some((call) => call.id === id && call.verb === verb);
    // A DEL tolerates a missing rule, except where it deletes by handle, or deletes ipMasq's jump to a chain that is gone.
    const isByHandle = backend === "nftables";
    const isIpMasq = IP_MASQ_CHAIN.test(dropsChain) || rules.some(({ chain }) => chain === "POSTROUTING");
    return (
      isRunning("ADD") || (isRunning("DEL") && (isByHandle || isIpMasq)) || (isByHandle && awaitingPortmap.includes(id))
    );
  },
  howToRestore: (id) =>
    id ? "ledger repair" : "start any pod that has a hostPort, for which portmap writes that rule again",
  findDrivers: async (programs, search) => (await import("./drivers.ts")).findDrivers(programs, search),
  loadParsers: () => import("./parsers.ts"),
};
