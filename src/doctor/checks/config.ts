// The CNI configuration, and the programs that it needs.

import * as z from "zod/mini";
import { entryOf, isMisordered, servesHostPorts } from "../../cni/conflist.ts";
import { SUPPORTED_VERSIONS } from "../../cni/protocol.ts";
import { describeUnknownKeys, parseSettings } from "../../cni/settings.ts";
import { type Chain, ledgerDropIns, ledgerEntryOf, wantsLedger } from "../../config/chains.ts";
import { distinctBy } from "../../host/collections.ts";
import { advice, command } from "../../host/fix.ts";
import { describeRuntime } from "../../runtimes/runtime.ts";
import type { NodeConfig } from "../../snapshot/config.ts";
import { chainsInUse } from "../../verdict/cni-use.ts";
import { isByPlugin } from "../../writers/writers.ts";
import { describeChain, installCommand } from "../advice.ts";
import { type CheckResult, type Finding, needing } from "../findings.ts";
import { withoutChainToGuard } from "../protection.ts";

const capabilityNames = z.object({ capabilities: z.record(z.string(), z.unknown()) });

export const checkConflists = needing(["config"], (survey, { config }) => {
  const { confDir, chains, invalid, runsNomad, callsNoPlugin, loadsDropIns } = config;
  if (chains.length + invalid.length === 0 && !runsNomad && !callsNoPlugin)
    throw new Error(`${confDir} has no CNI configuration; name the directory with --conf-dir`);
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
      return isUsed ? { code: "bad-config", ...about, ...advice(`edit ${path}`) } : { note: "unused-config", ...about };
    }),
    ...chains.flatMap((chain) => (chain.kind === "cached" ? [] : findingsOn(chain, exposed.includes(chain), config))),
  ];
});

/** flannel's subnet file is in /run, so a reboot deletes it. It is then missing until flannel's daemon starts. */
export const checkSubnetFile = needing(["networks"], (_, { networks }) =>
  networks
    .filter(({ chain, absentSubnetFile }) => chain.isActive && absentSubnetFile)
    .map(({ chain, absentSubnetFile }) => ({
      code: "bad-config",
      network: chain.name,
      message: `no pod can start on ${chain.name}, since flannel's ${absentSubnetFile} is not there`,
      evidence: [describeChain(chain)],
      ...advice(
        `start flannel's daemon on this node, which writes it; if flannel was uninstalled, move ${chain.path} away`,
      ),
    })),
);

export const checkLapsed = needing(["config", "watchedMode"], (_, { config, watchedMode }) => {
  const chain = config.chains.find((each) => each.kind !== "cached" && ledgerEntryOf(each)?.requireWatch === true);
  if (!chain || watchedMode) return [];
  return [
    {
      code: "lapsed",
      network: chain.name,
      message: "the plugin changes no rule, since the DaemonSet's pod that installed it has not run lately",
      evidence: [`the entry in ${chain.path} has requireWatch`],
      ...advice(
        'bring the pod back, or run "ledger uninstall"; to keep the plugin without the DaemonSet, run "ledger install"',
      ),
    },
  ];
});

/** Checks that containerd has loaded the entry on disk. containerd misses a change to a drop-in or behind a symlink. */
export const checkLoadedChains = needing(["config", "outdatedChains"], (_, { config, outdatedChains }) =>
  outdatedChains.map(({ runtime, network }) => ({
    code: "not-in-chain",
    network,
    message: `${runtime.runtime} has not loaded the current configuration of ${network}`,
    evidence: [`${describeRuntime(runtime)} runs a ledger entry that differs from the one in ${config.confDir}`],
    ...command`ledger install`,
  })),
);

/** Checks that each caller of a chain finds all of its plugins, and that the `ledger` that it finds can run. */
export const checkPlugins = needing(["plugins"], (_, { plugins }) => {
  const findings = plugins.flatMap(({ chain, searchPath, absent, damaged }) => {
    const finding = (fault: string, type: string): Finding => ({
      code: "tool-missing",
      network: chain.name,
      message: `${fault}, which fails every ADD and DEL`,
      evidence: [describeChain(chain)],
      ...(type === "ledger"
        ? installCommand(chain)
        : advice("install that CNI plugin, or name its directory with --bin-dir")),
    });
    return [
      ...absent.map((type) => finding(`the ${type} plugin is in none of ${searchPath.join(", ")}`, type)),
      ...(damaged ? [finding(`${damaged.path} cannot run (${damaged.why})`, "ledger")] : []),
    ];
  });
  return distinctBy(findings, ({ message }) => message);
});

export const checkTools = needing(["config", "tools"], ({ facts }, { config, tools }) => {
  const usesNftables =
    config.chains.some((chain) => chain.isActive && entryOf(chain, "portmap")?.backend === "nftables") ||
    facts.records.some(({ firewall }) => firewall?.backend === "nftables");
  const [name, packageName] = usesNftables ? ["nft", "nftables"] : ["iptables", "iptables"];
  // CRI-O uses whichever of iptables and nft it finds.
  const acceptsEither = tools.installed.length > 0 && config.chains.some(({ runtimeMapsPorts }) => runtimeMapsPorts);
  if (acceptsEither || tools.installed.includes(name) || withoutChainToGuard(config)?.state === "needless") return [];
  return [
    {
      code: "tool-missing",
      message: `${name} is not installed: portmap's rules cannot be read`,
      evidence: [`searched ${tools.path.join(":")}`],
      ...advice(`install the ${packageName} package`),
    },
  ];
});

function findingsOn(chain: Chain, isExposed: boolean, { multusMemoryFault }: NodeConfig): Finding[] {
  const { name: network, path } = chain;
  const finding = (code: Finding["code"], message: string, fix = installCommand(chain)) => ({
    code,
    network,
    message,
    evidence: [describeChain(chain)],
    ...fix,
  });
  if (!entryOf(chain, "ledger")) {
    if (!isExposed || !wantsLedger(chain)) return [];
    const loader = chain.kind === "multus" ? "Multus" : "its runtime";
    const cause = ledgerDropIns(chain).length > 0 ? `, since ${loader} loads no drop-ins` : "";
    const portSource = chain.runtimeMapsPorts ? "hostPorts from its runtime," : "portmap";
    const needsMemory = chain.kind === "multus" && multusMemoryFault;
    const message = `network ${network} has ${portSource} but not ledger${cause}`;
    return [
      finding(
        "not-in-chain",
        message,
        needsMemory ? advice(`${needsMemory}; then run "${installCommand(chain).fix}"`) : undefined,
      ),
    ];
  }
  const isDoubled = chain.plugins.filter(({ type }) => type === "ledger").length > 1;
  return [
    ...(isMisordered(chain) ? [finding("misordered", "ledger stands before portmap")] : []),
    ...(isDoubled ? [finding("bad-config", "ledger is chained more than once")] : []),
    ...faultsIn(chain).map((fault) =>
      finding("bad-config", fault, advice(`edit ${ledgerDropIns(chain)[0]?.path ?? path}`)),
    ),
  ];
}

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
