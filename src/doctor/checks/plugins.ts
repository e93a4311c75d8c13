import { distinctBy } from "../../host/collections.ts";
import { describeChain, installCommand } from "../advice.ts";
import { needing } from "../check.ts";
import type { Finding } from "../findings.ts";

/** Whether each caller of a chain finds all of its programs, and whether the `ledger` that it finds is sound. */
export const checkPlugins = needing(["plugins"], (_, { plugins }) => {
  const findings = plugins.flatMap(({ chain, searchPath, absent, damaged }) => {
    const finding = (fault: string, type: string): Finding => ({
      code: "tool-missing",
      network: chain.name,
      message: `${fault}, which fails every ADD and DEL`,
      evidence: [describeChain(chain)],
      fix: type === "ledger" ? installCommand(chain) : "install that CNI plugin, or name its directory with --bin-dir",
    });
    return [
      ...absent.map((type) => finding(`the ${type} plugin is in none of ${searchPath.join(", ")}`, type)),
      ...(damaged ? [finding(`${damaged.path} cannot run (${damaged.why})`, "ledger")] : []),
    ];
  });
  return distinctBy(findings, ({ message }) => message);
});
