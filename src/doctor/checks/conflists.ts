import * as z from "zod/mini";
import { entryOf, isMisordered, servesHostPorts } from "../../cni/conflist.ts";
import { describeUnknownKeys, parseSettings } from "../../cni/settings.ts";
import { SUPPORTED_VERSIONS } from "../../cni/versions.ts";
import { type Chain, ledgerDropIns, wantsLedger } from "../../config/chains.ts";
import type { NodeConfig } from "../../snapshot/config.ts";
import { chainsInUse } from "../../verdict/cni-use.ts";
import { isByPlugin } from "../../writers/writers.ts";
import { describeChain, installCommand } from "../advice.ts";
import { needing } from "../check.ts";
import type { CheckResult, Finding } from "../findings.ts";

export const checkConflists = needing(["config"], (survey, { config }) => {
  const { confDir, chains, invalid, runsNomad, callsNoPlugin, loadsDropIns } = config;
  if (chains.length + invalid.length === 0 && !runsNomad && !callsNoPlugin)
    throw new Error(`${confDir} has none; name the directory with --conf-dir`);
  const withPorts = new Set(
    survey.judgements.flatMap(({ owner }) =>
      owner.groups.some((group) => group.purpose === "hostport" && isByPlugin(group)) ? owner.network : [],
    ),
  );
  const inUse = chainsInUse(survey, chains);
  const exposed = inUse.filter(({ isActive, name }) => isActive || withPorts.has(name));
  return [
    ...invalid.map(({ path, why, network, isActive }): CheckResult => {
      const about = { network, message: `${path} is not a valid CNI configuration`, evidence: [why] };
      const isUsed = isActive || (loadsDropIns !== false && inUse.some(({ name }) => name === network));
      return isUsed ? { code: "bad-config", ...about, fix: `edit ${path}` } : { note: "unused-config", ...about };
    }),
    ...chains.flatMap((chain) => (chain.kind === "cached" ? [] : findingsOn(chain, exposed.includes(chain), config))),
  ];
});

function findingsOn(chain: Chain, isExposed: boolean, { multusMemoryFault }: NodeConfig): Finding[] {
  const { name: network, path } = chain;
  const finding = (code: Finding["code"], message: string, fix = installCommand(chain)) => ({
    code,
    network,
    message,
    evidence: [describeChain(chain)],
    fix,
  });
  if (!entryOf(chain, "ledger")) {
    const unloaded =
      ledgerDropIns(chain).length > 0
        ? `, since ${chain.kind === "multus" ? "Multus" : "its runtime"} loads no drop-ins`
        : "";
    const has = chain.runtimeMapsPorts ? "hostPorts from its runtime," : "portmap";
    const first = chain.kind === "multus" && multusMemoryFault ? `${multusMemoryFault}; then run: ` : "";
    return isExposed && wantsLedger(chain)
      ? [
          finding(
            "not-in-chain",
            `network ${network} has ${has} but not ledger${unloaded}`,
            first + installCommand(chain),
          ),
        ]
      : [];
  }
  const isDoubled = chain.plugins.filter(({ type }) => type === "ledger").length > 1;
  return [
    ...(isMisordered(chain) ? [finding("misordered", "ledger stands before portmap")] : []),
    ...(isDoubled ? [finding("bad-config", "ledger is chained more than once")] : []),
    ...faultsIn(chain).map((fault) => finding("bad-config", fault, `edit ${ledgerDropIns(chain)[0]?.path ?? path}`)),
  ];
}

const capabilityNames = z.object({ capabilities: z.record(z.string(), z.unknown()) });

function faultsIn(conflist: Chain): string[] {
  const entries = conflist.plugins.filter(({ type }) => type === "ledger");
  const portmap = entryOf(conflist, "portmap");
  const faults = entries.flatMap((entry) => {
    const parsed = parseSettings(entry);
    const capabilities = Object.keys(capabilityNames.safeParse(entry).data?.capabilities ?? {});
    const misspelt = capabilities.filter((name) => /^port/i.test(name) && name !== "portMappings");
    return [
      ...parsed.errors,
      ...describeUnknownKeys(parsed),
      ...misspelt.map((name) => `the capability ${name} should be portMappings`),
    ];
  });
  if (!conflist.runtimeMapsPorts && !servesHostPorts(conflist))
    faults.push(
      portmap ? "portmap lacks the portMappings capability, so it writes no rule" : "ledger is chained without portmap",
    );
  if (!SUPPORTED_VERSIONS.includes(conflist.cniVersion ?? "")) {
    faults.push(`ledger does not speak cniVersion ${conflist.cniVersion ?? "(none)"}`);
  }
  return faults;
}
