import { existsSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod/mini";
import { type Conflist, entryOf, isMisordered, servesHostPorts } from "../../cni/conflist.ts";
import { SUPPORTED_VERSIONS } from "../../cni/versions.ts";
import { describeUnknownKey, parseSettings } from "../../config/settings.ts";
import { hasHostPorts } from "../../verdict/owners.ts";
import type { Check, Finding } from "../findings.ts";

export const checkConflists: Check = ({ judgements }, { cni }) => {
  const { confDir, configFiles, binDirs } = cni();
  if (configFiles.length === 0) throw new Error(`${confDir} has none; name the directory with --conf-dir`);
  // The first file is in use whatever its name.
  const networksInUse = new Set(judgements.flatMap(({ owner }) => (hasHostPorts(owner) ? owner.network : [])));
  return configFiles.flatMap(({ path, conflist }, index): Finding[] => {
    if (!conflist.ok) {
      return [
        {
          code: "bad-config",
          message: `${path} is not a valid CNI configuration`,
          evidence: [conflist.why],
          fix: `edit ${path}`,
        },
      ];
    }
    const { name: network, plugins } = conflist.value;
    const chain = `${path} chains ${plugins.map(({ type }) => type).join(", ")}`;
    const finding = (code: Finding["code"], message: string, fix: string) => ({
      code,
      network,
      message,
      evidence: [chain],
      fix,
    });
    const install = `ledger install${index === 0 ? "" : ` --network ${network}`}`;

    if (!entryOf(conflist.value, "ledger")) {
      const isExposed = entryOf(conflist.value, "portmap") && (index === 0 || networksInUse.has(network));
      return isExposed ? [finding("not-in-chain", `network ${network} has portmap but not ledger`, install)] : [];
    }
    const absent = ["portmap", "ledger"].filter((type) => !binDirs.some((dir) => existsSync(join(dir, type))));
    return [
      ...(isMisordered(conflist.value) ? [finding("misordered", "ledger stands before portmap", install)] : []),
      ...faultsIn(conflist.value).map((fault) => finding("bad-config", fault, `edit ${path}`)),
      ...absent.map((type) =>
        finding(
          "tool-missing",
          `the ${type} plugin is in none of ${binDirs.join(", ")}, which fails every ADD and DEL`,
          type === "ledger" ? install : "install the CNI plugins, or name their directory with --bin-dir",
        ),
      ),
    ];
  });
};

const capabilityNames = z.object({ capabilities: z.record(z.string(), z.unknown()) });

function faultsIn(conflist: Conflist): string[] {
  const entries = conflist.plugins.filter(({ type }) => type === "ledger");
  const portmap = entryOf(conflist, "portmap");
  const faults = entries.flatMap((entry) => {
    const { errors, unknownKeys } = parseSettings(entry);
    const capabilities = Object.keys(capabilityNames.safeParse(entry).data?.capabilities ?? {});
    const misspelt = capabilities.filter((name) => /^port/i.test(name) && name !== "portMappings");
    return [
      ...errors,
      ...unknownKeys.map(describeUnknownKey),
      ...misspelt.map((name) => `the capability ${name} should be portMappings`),
    ];
  });
  if (entries.length > 1) faults.push("ledger is chained more than once");
  if (!portmap) faults.push("ledger is chained without portmap");
  else if (!servesHostPorts(conflist)) faults.push("portmap lacks the portMappings capability, so it writes no rule");
  if (!SUPPORTED_VERSIONS.includes(conflist.cniVersion ?? "")) {
    faults.push(`ledger does not speak cniVersion ${conflist.cniVersion ?? "(none)"}`);
  }
  return faults;
}
