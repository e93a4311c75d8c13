import { entryOf } from "../../cni/conflist.ts";
import { pluginTypesOf } from "../../cni/ipam.ts";
import { findPlugin, ledgerFault } from "../../cni/plugins.ts";
import type { Chain } from "../../config/chains.ts";
import { distinct } from "../../host/collections.ts";
import type { Layout } from "../../runtimes/layout.ts";
import { chainsInUse, describeChain, installCommand } from "../chains-in-use.ts";
import type { Check, Finding } from "../findings.ts";

/** Whether each caller of a chain finds all of its programs, and whether the `ledger` that it finds is sound. */
export const checkPlugins: Check = async (survey, { cni, layout, programs }) => {
  const findings = new Map<string, Finding>();
  const { chains } = cni();
  const inUse = chainsInUse(survey, chains);
  for (const chain of chains.filter(
    (each) => inUse.includes(each) || (each.kind !== "cached" && entryOf(each, "ledger")),
  )) {
    const report = (fault: string, fix: string) => {
      const message = `${fault}, which fails every ADD and DEL`;
      findings.set(message, {
        code: "tool-missing",
        network: chain.name,
        message,
        evidence: [describeChain(chain)],
        fix,
      });
    };
    for (const searchPath of searchPathsToCheck(layout, chain)) {
      const absent = (type: string) => `the ${type} plugin is in none of ${searchPath.join(", ")}`;
      // Where the directory is a guess, only a plugin that is in none of the candidates is surely missing.
      const anywhere = layout.searchPathsOf(chain).known.length > 0 ? searchPath : layout.binDirs;
      for (const type of pluginTypesOf(chain).filter((each) => each !== "ledger" && !findPlugin(anywhere, each)))
        report(absent(type), "install that CNI plugin, or name its directory with --bin-dir");
      if (!entryOf(chain, "ledger")) continue;
      const ledger = findPlugin(searchPath, "ledger");
      const fault = ledger && (await ledgerFault(programs, ledger));
      if (!ledger || fault)
        report(ledger ? `${ledger} cannot run (${fault})` : absent("ledger"), installCommand(chain));
    }
  }
  return [...findings.values()];
};

/** Where none is known, the likeliest that has portmap. */
function searchPathsToCheck(layout: Layout, chain: Chain): string[][] {
  const { known, possible } = layout.searchPathsOf(chain);
  // Multus looks in a directory of its own as well.
  if (chain.kind === "multus") return [distinct([...known, ...possible].flat())];
  return known.length > 0 ? known : [possible.find((path) => findPlugin(path, "portmap")) ?? distinct(possible.flat())];
}
