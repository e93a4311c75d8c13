import { entryOf } from "../../cni/conflist.ts";
import type { Check } from "../findings.ts";
import { withoutPortmap } from "../protection.ts";

export const checkTools: Check = ({ facts }, { programs, cni }) => {
  const usesNftables =
    cni().chains.some((chain) => chain.isActive && entryOf(chain, "portmap")?.backend === "nftables") ||
    facts.records.some(({ firewall }) => firewall?.backend === "nftables");
  const [name, from] = usesNftables ? ["nft", "nftables"] : ["iptables", "iptables"];
  if (programs.find(name) || withoutPortmap(cni().chains)?.state === "needless") return [];
  return [
    {
      code: "tool-missing",
      message: `${name} is not installed: portmap's rules cannot be read`,
      evidence: [`searched ${programs.path.join(":")}`],
      fix: `install the ${from} package`,
    },
  ];
};
