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

/** Repeats the ADD of each plugin whose rules this attachment lacks. Those that run iptables get it in `mode`. */
export async function rerunPlugins(programs: Programs, cni: CniConfig, missing: RuleRewrite): Promise<void> {
  const { record, mode, groups, unforwarded } = missing;
  const backend = record.firewall?.backend ?? groups[0]?.backend;
  async function run(call: PluginRun, usesIptables: boolean): Promise<void> {
    // Without iptables, portmap takes to nftables by itself.
    if (usesIptables && !mode && programs.find("iptables")) throw new Error(UNKNOWN_IPTABLES_MODE);
    await withPathFor(programs, usesIptables ? mode : undefined, (path) =>
      runAdd(programs, path, cni.binDirs, record, call),
    );
  }

  const conflist = [...cni.chains, ...missing.cachedConflists].find(
    (list) => list.name === record.network && servesHostPorts(list),
  );
  const portmap = entryOf(conflist, "portmap");
  const isNative = backend ? backend === "nftables" : portmap?.backend === "nftables";
  for (const family of familiesLacking(missing)) {
    if (!conflist || !portmap)
      throw new Error(`no conflist in ${cni.confDir} has portmap's settings for the network ${record.network}`);
    const { portMappings, ...overrides } = isNative
      ? onlyWhatIsAbsent(missing, family)
      : { portMappings: patternPorts(record.ports, family) };
    const cidrs = record.addresses.filter((cidr) => familyOf(cidr) === family).slice(0, 1);
    await run({ conflist, entry: { ...portmap, ...overrides, runtimeConfig: { portMappings } }, cidrs }, !isNative);
  }

  const own = missing.cached?.conflist;
  const firewall = entryOf(own, "firewall");
  if (!own || !firewall || unforwarded.length === 0) return;
  // With an ingress policy it keeps other networks off the result's first interface.
  const bridge = addressingOf(own)?.bridge;
  if (!bridge && (firewall.ingressPolicy ?? "open") !== "open")
    throw new Error("the firewall plugin has an ingress policy, and its bridge is not known");
  await run({ conflist: own, entry: firewall, cidrs: unforwarded, bridge }, true);
}

interface PluginRun {
  conflist: Conflist;
  entry: PluginEntry;
  cidrs: string[];
  bridge?: string;
}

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
  // These plugins demand a path, but never enter it.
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

/** portmap's iptables backend skips a rule that is there. Its nftables backend appends it again. */
function onlyWhatIsAbsent(
  { forwards, groups }: LostRules,
  family: Family,
): { portMappings: PortMapping[] } & Record<string, unknown> {
  const absent = mappingsOf(forwards.filter(({ address }) => familyOf(address) === family));
  // A host address of the other family gets no rule, but portmap still sets up its shared chains.
  const idle = { protocol: "tcp", hostPort: 1, containerPort: 1, hostIP: family === "ipv4" ? "::1" : "127.0.0.1" };
  const masquerades = groups.some(
    (group) => group.family === family && group.rules.some(({ role }) => role === "helper"),
  );
  return {
    backend: "nftables",
    portMappings: absent.length > 0 ? absent : [idle],
    ...(masquerades && { snat: false }),
  };
}

/** A plugin runs whichever `iptables` is on its PATH, and ours may select another mode than the runtime's did. */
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

/** The most that one `multiport` match takes. */
export const PORTS_PER_JUMP = 15;

/** The mappings of each jump, as portmap divides them. Its CHECK looks for just these jumps. */
export const byJump = (mappings: PortMapping[]): PortMapping[][] =>
  [...Map.groupBy(mappings, ({ protocol }) => protocol).values()].flatMap((alike) => [
    ...inBlocks(alike, PORTS_PER_JUMP),
  ]);

/**
 * portmap runs iptables six times for each port. So it gets only the mappings of each protocol's first jump that has a rule
 * in this family, and `portRulesLike` makes the others.
 */
function patternPorts(mappings: PortMapping[], family: Family): PortMapping[] {
  const inFamily = byJump(mappings).filter((some) => some.some(({ hostIP }) => !hostIP || familyOf(hostIP) === family));
  return distinctBy(inFamily, ([first]) => first?.protocol).flat();
}
