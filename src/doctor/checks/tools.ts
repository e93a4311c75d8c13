import { entryOf } from "../../cni/conflist.ts";
import { needing } from "../check.ts";
import { withoutChainToGuard } from "../protection.ts";

export const checkTools = needing(["config", "tools"], ({ facts }, { config, tools }) => {
  const usesNftables =
    config.chains.some((chain) => chain.isActive && entryOf(chain, "portmap")?.backend === "nftables") ||
    facts.records.some(({ firewall }) => firewall?.backend === "nftables");
  const [name, from] = usesNftables ? ["nft", "nftables"] : ["iptables", "iptables"];
  // CRI-O takes whichever of the two it finds.
  const takesEither = tools.installed.length > 0 && config.chains.some(({ runtimeMapsPorts }) => runtimeMapsPorts);
  if (takesEither || tools.installed.includes(name) || withoutChainToGuard(config)?.state === "needless") return [];
  return [
    {
      code: "tool-missing",
      message: `${name} is not installed: portmap's rules cannot be read`,
      evidence: [`searched ${tools.path.join(":")}`],
      fix: `install the ${from} package`,
    },
  ];
});
