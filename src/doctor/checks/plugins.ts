import { entryOf } from "../../cni/conflist.ts";
import { findPlugin, ledgerFault } from "../../cni/plugins.ts";
import type { Chain } from "../../config/chains.ts";
import { distinct } from "../../host/collections.ts";
import type { Layout } from "../../runtimes/layout.ts";
import { describeChain, installCommand } from "../chains-in-use.ts";
import type { Check, Finding } from "../findings.ts";

/** Whether each caller of a chain that names `ledger` finds it and portmap, and whether that `ledger` is sound. */
export const checkPlugins: Check = async (_, { cni, layout, programs }) => {
  const findings = new Map<string, Finding>();
  for (const chain of cni().chains.filter((each) => each.kind !== "cached" && entryOf(each, "ledger"))) {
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
      if (!findPlugin(searchPath, "portmap"))
        report(absent("portmap"), "install the CNI plugins, or name their directory with --bin-dir");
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
