// Parses and changes the DNAT rules that dockerd writes to iptables, one for each port:
//
//   -A DOCKER ! -i docker0 -p tcp -m tcp --dport 8080 -j DNAT --to-destination 172.17.0.2:80
//   -A DOCKER -d 192.0.2.1/32 ! -i docker0 -p udp -m udp --dport 53 -j DNAT --to-destination 172.17.0.3:53
//   -A DOCKER ! -s fe80::/10 ! -i br-a99527fb2667 -p tcp -m tcp --dport 8082 -j DNAT --to-destination [fd00:7::2]:80
//
// Without docker-proxy they have no `! -i`. A port's ACCEPT in the filter table is left alone: ports with the same
// target share it, and it leads no packet anywhere.

import { canonicalAddress, type Family, isRoutable } from "../../cni/address.ts";
import type { Programs } from "../../host/programs.ts";
import { ENTRY_CHAINS, type Listing, lackingJumps, targetOf } from "../../netfilter/iptables/listing.ts";
import { openTable } from "../../netfilter/iptables/restore.ts";
import type { Iptables } from "../../netfilter/iptables/tools.ts";
import type { Backend } from "../../store/record.ts";
import type { Driver } from "../driver.ts";
import { type IptablesGrammar, iptablesIdentity, iptablesWrites } from "../iptables-commands.ts";
import type { PlacedRule } from "../rules.ts";
import { portKey, type RuleGroup, type Table, type TableRef } from "../rules.ts";
import { CHAIN } from "./names.ts";

const DNAT = new RegExp(
  String.raw`^-A ${CHAIN} (?:! -s fe80::/10 )?(?:-d (?<host>[\da-f.:]+)/(?:32|128) )?(?:! -i (?<bridge>[\w.-]+) )?` +
    String.raw`-p (?<protocol>tcp|udp|sctp) -m \k<protocol> --dport (?<hostPort>\d{1,5}) ` +
    String.raw`-j DNAT --to-destination \[?(?<target>[\da-f.:]+?)\]?:(?<containerPort>\d{1,5})$`,
);

/** Leaves what a bridge's containers send to the node's ports to docker-proxy. */
const BRIDGE_RETURN = new RegExp(String.raw`^-A ${CHAIN} -i \S+ -j RETURN$`);

export const GRAMMAR: IptablesGrammar = { writes: (line) => DNAT.test(line), makes: () => false };

export function parseIptables(backend: Backend, family: Family, listing: Listing): Table | undefined {
  const lines = listing.get(CHAIN);
  if (!lines) return undefined;
  const ref = { writer: "Docker", backend, family };
  // With docker-proxy, the jump from OUTPUT leaves out loopback.
  const hasProxy = listing.get("OUTPUT")?.some((line) => targetOf(line) === CHAIN && line.includes(" ! -d ")) ?? false;
  const groups = lines.map((text, index) => groupOf(ref, { chain: CHAIN, text, position: index + 1 }, hasProxy));
  return {
    ...ref,
    groups: groups.filter((group) => group !== undefined),
    missingSharedRules: lackingJumps(listing, ENTRY_CHAINS, CHAIN),
    foreign: lines.filter((line, index) => !groups[index] && !BRIDGE_RETURN.test(line)),
    unclear: new Map(),
    shared: { [CHAIN]: lines },
  };
}

export function iptablesDriver(programs: Programs, iptables: Iptables, family: Family): Driver {
  const nat = openTable(programs, iptables, family, "nat");
  return {
    ...iptablesIdentity("Docker", iptables, family),
    async read() {
      const table = parseIptables(iptables.mode, family, await nat.list([...ENTRY_CHAINS, CHAIN]));
      if (!table) throw new Error(`${nat.restoreProgram} cannot list ${CHAIN}`);
      return [table];
    },
    ...iptablesWrites(GRAMMAR, nat),
  };
}

/** Undefined unless this dockerd could have written the rule. The usual recipe for adding a port by hand has no `! -i`. */
function groupOf(ref: TableRef, rule: PlacedRule, hasProxy: boolean): RuleGroup | undefined {
  const { host, bridge, protocol, hostPort, target = "", containerPort } = DNAT.exec(rule.text)?.groups ?? {};
  const address = canonicalAddress(target);
  if (!protocol || !hostPort || !address || (hasProxy && !bridge)) return undefined;
  const hostIP = host && canonicalAddress(host);
  const forward = { protocol, hostPort: Number(hostPort), hostIP, address, containerPort: Number(containerPort) };
  const isProxied = (hasProxy && hostIP !== undefined && !isRoutable(hostIP)) || undefined;
  return {
    ...ref,
    purpose: "hostport",
    target: address,
    bridge,
    rules: [{ ...rule, role: "dnat", address, forward, ports: [portKey(protocol, hostPort)], isProxied }],
    doubts: [],
  };
}
