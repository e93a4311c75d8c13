// Parses and changes the DNAT rules that dockerd writes to iptables, one for each port:
//
//   -A DOCKER ! -i docker0 -p tcp -m tcp --dport 8080 -j DNAT --to-destination 172.17.0.2:80
//   -A DOCKER -d 192.0.2.1/32 ! -i docker0 -p udp -m udp --dport 53 -j DNAT --to-destination 172.17.0.3:53
//   -A DOCKER ! -s fe80::/10 ! -i br-a99527fb2667 -p tcp -m tcp --dport 8082 -j DNAT --to-destination [fd00:7::2]:80
//
// Without docker-proxy they have no `! -i`. A port's ACCEPT in the filter table is left alone: ports with the same
// target share it, and it leads no packet anywhere:
//
//   -A DOCKER -d 172.17.0.2/32 ! -i docker0 -o docker0 -p tcp -m tcp --dport 80 -j ACCEPT

import { canonicalAddress, type Family, isRoutable } from "../../cni/address.ts";
import { describePort } from "../../cni/ports.ts";
import type { Programs } from "../../host/programs.ts";
import { ENTRY_CHAINS, type Listing, lackingJumps, targetOf } from "../../netfilter/iptables/listing.ts";
import { openTable } from "../../netfilter/iptables/restore.ts";
import type { Iptables } from "../../netfilter/iptables/tools.ts";
import type { Backend } from "../../store/record.ts";
import type { Driver } from "../driver.ts";
import { type IptablesGrammar, iptablesIdentity, iptablesWrites } from "../iptables-commands.ts";
import {
  type DnatPath,
  dnatPathsOf,
  type PlacedRule,
  portKey,
  type RuleGroup,
  type Table,
  type TableRef,
} from "../rules.ts";
import { CHAIN } from "./names.ts";

const DNAT = new RegExp(
  String.raw`^-A ${CHAIN} (?:! -s fe80::/10 )?(?:-d (?<host>[\da-f.:]+)/(?:32|128) )?(?:! -i (?<bridge>[\w.-]+) )?` +
    String.raw`-p (?<protocol>tcp|udp|sctp) -m \k<protocol> --dport (?<hostPort>\d{1,5}) ` +
    String.raw`-j DNAT --to-destination \[?(?<target>[\da-f.:]+?)\]?:(?<containerPort>\d{1,5})$`,
);

const ACCEPT = /^-A \S+ -d (?<target>[\da-f.:]+)\/\d+ .* -m (?<protocol>\w+) --dport (?<port>\d+) -j ACCEPT$/;

/** With this rule, docker-proxy gets the packets that a bridge's containers send to the node's ports. */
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
      // Few ports have two rules, so the filter table is seldom listed.
      const repeatedPorts = repeatedPortsIn(table);
      if (repeatedPorts.length > 0)
        markMoved(repeatedPorts, await openTable(programs, iptables, family, "filter").list([CHAIN]));
      return [table];
    },
    ...iptablesWrites(GRAMMAR, nat),
  };
}

/** The rules of each port that has more than one. */
const repeatedPortsIn = ({ groups }: Table): DnatPath[][] =>
  [...Map.groupBy(dnatPathsOf(groups), ({ forward }) => describePort(forward)).values()].filter(
    (paths) => paths.length > 1,
  );

/** dockerd's API does not say on which of a container's networks it publishes a port, but its ACCEPT rules do. */
function markMoved(repeatedPorts: DnatPath[][], filter: Listing): void {
  const accepted = new Set(
    filter.get(CHAIN)?.map((line) => {
      const { target = "", protocol, port } = ACCEPT.exec(line)?.groups ?? {};
      return `${canonicalAddress(target)} ${protocol} ${port}`;
    }),
  );
  const isAccepted = ({ forward }: DnatPath) =>
    accepted.has(`${forward.address} ${forward.protocol} ${forward.containerPort}`);
  for (const paths of repeatedPorts) {
    const movedTo = paths.findLast(isAccepted)?.forward.address;
    for (const path of paths) if (!isAccepted(path) && path.forward.address !== movedTo) path.group.movedTo = movedTo;
  }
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
