import { mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { type Family, familyOf } from "../cni/address.ts";
import { entryOf, servesHostPorts } from "../cni/conflist.ts";
import { findPlugin } from "../cni/plugins.ts";
import { mappingsOf, type PortMapping } from "../cni/ports.ts";
import type { CniConfig } from "../config/chains.ts";
import { outputOf, type Programs, splitPath } from "../host/programs.ts";
import { selectedIptables } from "../netfilter/iptables/tools.ts";
import type { Backend } from "../store/record.ts";
import type { MissingRules } from "../verdict/repair.ts";
import { familiesLacking } from "../verdict/repair.ts";

/** Repeats portmap's ADD for one attachment, in each family that lacks something. */
export async function runPortmap(programs: Programs, cni: CniConfig, missing: MissingRules): Promise<void> {
  const { record, judgement, groups } = missing;
  const { id, ifname, network } = record;
  const cached = judgement.owner.cached.flatMap(({ conflist }) => conflist ?? []);
  const conflist = [...cni.chains, ...cached].find((list) => list.name === network && servesHostPorts(list));
  if (!conflist) throw new Error(`no conflist in ${cni.confDir} has portmap's settings for the network ${network}`);
  const portmap = findPlugin([...splitPath(record.cniPath), ...cni.binDirs], "portmap");
  if (!portmap) throw new Error(`portmap is in none of ${cni.binDirs.join(", ")}; name its directory with --bin-dir`);

  const entry = entryOf(conflist, "portmap");
  const backend =
    record.firewall?.backend ?? groups[0]?.backend ?? (entry?.backend === "nftables" ? "nftables" : undefined);
  // portmap demands a path, but never enters it.
  const netns = record.netns.path ?? "/dev/null";
  for (const family of familiesLacking(missing)) {
    const address = record.addresses.find((cidr) => familyOf(cidr) === family);
    const { portMappings, ...overrides } =
      backend === "nftables" ? onlyWhatIsAbsent(missing, family) : { portMappings: record.ports };
    const input = JSON.stringify({
      ...entry,
      ...overrides,
      name: network,
      cniVersion: conflist.cniVersion,
      runtimeConfig: { portMappings },
      prevResult: {
        cniVersion: conflist.cniVersion,
        interfaces: [{ name: ifname, sandbox: netns }],
        ips: [{ address, interface: 0, version: family === "ipv4" ? "4" : "6" }],
      },
    });
    await withPathFor(programs, backend, (PATH) => {
      const env = {
        PATH,
        CNI_COMMAND: "ADD",
        CNI_CONTAINERID: id,
        CNI_IFNAME: ifname,
        CNI_NETNS: netns,
        CNI_PATH: dirname(portmap),
      };
      return outputOf(programs, portmap, [], { input, env });
    });
  }
}

/** portmap's iptables backend skips a rule that is there. Its nftables backend appends it again. */
function onlyWhatIsAbsent(
  { forwards, groups }: MissingRules,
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

/** portmap runs whichever `iptables` is on its PATH, and ours may select another mode than the runtime's did. */
async function withPathFor(programs: Programs, backend: Backend | undefined, use: (path: string) => Promise<unknown>) {
  if (!backend || backend === "nftables" || (await selectedIptables(programs))?.mode === backend)
    return use(programs.path.join(":"));
  const dir = mkdtempSync(join(tmpdir(), "ledger-"));
  try {
    for (const name of ["iptables", "ip6tables"]) {
      const program = programs.find(backend.replace("iptables", name));
      if (!program) throw new Error(`${backend.replace("iptables", name)} is not installed`);
      symlinkSync(program, join(dir, name));
    }
    return await use([dir, ...programs.path].join(":"));
  } finally {
    rmSync(dir, { recursive: true });
  }
}
