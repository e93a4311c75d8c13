import { entryOf } from "../../cni/conflist.ts";
import { conflistsOf } from "../../config/conf-dir.ts";
import type { Check } from "../findings.ts";

const TOOLS = [
  { name: "conntrack", from: "conntrack", without: "UDP flows stay pinned to a removed target" },
  { name: "flock", from: "util-linux", without: "leases cannot be released" },
];

export const checkTools: Check = ({ facts }, { programs, cni }) => {
  const usesNftables =
    entryOf(conflistsOf(cni().configFiles)[0], "portmap")?.backend === "nftables" ||
    facts.records.some(({ firewall }) => firewall?.backend === "nftables");
  const [name, from] = usesNftables ? ["nft", "nftables"] : ["iptables", "iptables"];
  return [{ name, from, without: "portmap's rules cannot be read" }, ...TOOLS]
    .filter((tool) => !programs.find(tool.name))
    .map((tool) => ({
      code: "tool-missing",
      message: `${tool.name} is not installed: ${tool.without}`,
      evidence: [`searched ${programs.path.join(":")}`],
      fix: `install the ${tool.from} package`,
    }));
};
