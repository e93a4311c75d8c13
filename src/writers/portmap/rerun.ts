// Restores a live pod's lost rules by running the ADD of portmap and of the firewall plugin again.

import { mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { type Family, familyOf } from "../../cni/address.ts";
import { type Conflist, entryOf, type PluginEntry, servesHostPorts } from "../../cni/conflist.ts";
import { addressingOf } from "../../cni/ipam.ts";
import { findPlugin } from "../../cni/plugins.ts";
import { mappingsOf, type PortMapping } from "../../cni/ports.ts";
import type { CniConfig } from "../../config/chains.ts";
import { distinctBy, inBlocks } from "../../host/collections.ts";
import { outputOf, type Programs, splitPath } from "../../host/programs.ts";
import { type IptablesMode, selectedIptables } from "../../netfilter/iptables/tools.ts";
import type { AttachmentRecord } from "../../store/record.ts";
import { familiesLacking, type LostRules, type RuleRewrite } from "../port-writer.ts";

export const UNKNOWN_IPTABLES_MODE =
  "it is not known which iptables mode the runtime uses; start any pod that has a hostPort, and try again";

/** The most ports that one `multiport` match accepts. */
export const PORTS_PER_JUMP = 15;

interface PluginRun {
  conflist: Conflist;
  entry: PluginEntry;
  cidrs: string[];
  bridge?: string;
}

/** Repeats the ADD of each plugin whose rules this attachment lacks. Plugins that run iptables get `lost.mode`. */
export async function rerunPlugins(programs: Programs, cni: CniConfig, lost: RuleRewrite): Promise<void> {
  const { record, mode, groups, unforwarded } = lost;
  const backend = record.firewall?.backend ?? groups[0]?.backend;
  async function run(call: PluginRun, usesIptables: boolean): Promise<void> {
    // If iptables is not installed, portmap falls back to nftables by itself.
    if (usesIptables && !mode && programs.find("iptables")) throw new Error(UNKNOWN_IPTABLES_MODE);
    await withPathFor(programs, usesIptables ? mode : undefined, (path) =>
      runAdd(programs, path, cni.binDirs, record, call),
    );
  }

  const conflist = [...cni.chains, ...lost.cachedConflists].find(
    (list) => list.name === record.network && servesHostPorts(list),
  );
  const portmap = entryOf(conflist, "portmap");
  const isNative = backend ? backend === "nftables" : portmap?.backend === "nftables";
  for (const family of familiesLacking(lost)) {
    if (!conflist || !portmap)
      throw new Error(`no conflist in ${cni.confDir} has portmap's settings for the network ${record.network}`);
    const { portMappings, ...overrides } = isNative
      ? onlyWhatIsAbsent(lost, family)
      : { portMappings: templatePorts(record.ports, family) };
    const cidrs = record.addresses.filter((cidr) => familyOf(cidr) === family).slice(0, 1);
    await run({ conflist, entry: { ...portmap, ...overrides, runtimeConfig: { portMappings } }, cidrs }, !isNative);
  }

  const cachedConflist = lost.cached?.conflist;
  const firewall = entryOf(cachedConflist, "firewall");
  if (!cachedConflist || !firewall || unforwarded.length === 0) return;
  // With an ingress policy, the plugin isolates the first interface of the result, so that must be the bridge.
  const bridge = addressingOf(cachedConflist)?.bridge;
  if (!bridge && (firewall.ingressPolicy ?? "open") !== "open")
    throw new Error("the firewall plugin has an ingress policy, and its bridge is not known");
  await run({ conflist: cachedConflist, entry: firewall, cidrs: unforwarded, bridge }, true);
}

/** Splits mappings into jumps the way portmap does, because its CHECK looks for exactly those jumps. */
export const byJump = (mappings: PortMapping[]): PortMapping[][] =>
  [...Map.groupBy(mappings, ({ protocol }) => protocol).values()].flatMap((inProtocol) => [
    ...inBlocks(inProtocol, PORTS_PER_JUMP),
  ]);

async function runAdd(
  programs: Programs,
  PATH: string,
  binDirs: string[],
  record: AttachmentRecord,
  call: PluginRun,
): Promise<void> {
  const { conflist, entry, cidrs, bridge } = call;
  const { name, cniVersion } = conflist;
  const plugin = findPlugin([...splitPath(record.cniPath), ...binDirs], entry.type);
  if (!plugin) throw new Error(`${entry.type} is in none of ${binDirs.join(", ")}; name its directory with --bin-dir`);
  // These plugins require a netns path, but never enter the namespace.
  const netns = record.netns.path ?? "/dev/null";
  const interfaces = [...(bridge ? [{ name: bridge }] : []), { name: record.ifname, sandbox: netns }];
  const ips = cidrs.map((address) => ({
    address,
    interface: interfaces.length - 1,
    version: familyOf(address) === "ipv4" ? "4" : "6",
  }));
  const input = JSON.stringify({ ...entry, name, cniVersion, prevResult: { cniVersion, interfaces, ips } });
  const env = {
    CNI_COMMAND: "ADD",
    CNI_CONTAINERID: record.id,
    CNI_IFNAME: record.ifname,
    CNI_NETNS: netns,
    CNI_PATH: dirname(plugin),
    PATH,
  };
  await outputOf(programs, plugin, [], { input, env });
}

/**
 * The settings that make portmap write only the absent rules. Its nftables backend would append a second copy of an
 * existing rule, whereas its iptables backend skips it.
 */
function onlyWhatIsAbsent(
  { forwards, groups }: LostRules,
  family: Family,
): { portMappings: PortMapping[] } & Record<string, unknown> {
  const absent = mappingsOf(forwards.filter(({ address }) => familyOf(address) === family));
  // portmap writes no rule for a host address of the other family, but still sets up its shared chains.
  const placeholder = {
    protocol: "tcp",
    hostPort: 1,
    containerPort: 1,
    hostIP: family === "ipv4" ? "::1" : "127.0.0.1",
  };
  const hasMasquerade = groups.some(
    (group) => group.family === family && group.rules.some(({ role }) => role === "helper"),
  );
  return {
    backend: "nftables",
    portMappings: absent.length > 0 ? absent : [placeholder],
    ...(hasMasquerade && { snat: false }),
  };
}

/**
 * Calls `use` with a PATH on which `iptables` is in `mode`. A plugin runs whichever `iptables` is on its PATH, and ours
 * may select a different mode than the runtime's.
 */
async function withPathFor(
  programs: Programs,
  mode: IptablesMode | undefined,
  use: (path: string) => Promise<unknown>,
) {
  if (!mode || (await selectedIptables(programs))?.mode === mode) return use(programs.path.join(":"));
  const dir = mkdtempSync(join(tmpdir(), "ledger-"));
  try {
    for (const name of ["iptables", "ip6tables"]) {
      const program = programs.find(mode.replace("iptables", name));
      if (!program) throw new Error(`${mode.replace("iptables", name)} is not installed`);
      symlinkSync(program, join(dir, name));
    }
    return await use([dir, ...programs.path].join(":"));
  } finally {
    rmSync(dir, { recursive: true });
  }
}

/**
 * The mappings to pass to portmap, which runs iptables six times for each port. For each protocol, it gets only the
 * first jump that has a rule in this family. `portRulesLike` derives the other rules from those.
 */
function templatePorts(mappings: PortMapping[], family: Family): PortMapping[] {
  const inFamily = byJump(mappings).filter((inJump) =>
    inJump.some(({ hostIP }) => !hostIP || familyOf(hostIP) === family),
  );
  return distinctBy(inFamily, ([first]) => first?.protocol).flat();
}
