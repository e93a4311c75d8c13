// Reads the rules of kube-proxy's iptables mode, line by line. In a large cluster, only the rules in KUBE-SERVICES and
// KUBE-NODEPORTS have comments.
//
//   -A KUBE-SERVICES -d 10.96.1.1/32 -p tcp -m comment --comment "ns/web cluster IP" -m tcp --dport 80 -j KUBE-SVC-…
//   -A KUBE-SVC-… ! -s 10.244.0.0/16 -d 10.96.1.1/32 -p tcp -m tcp --dport 80 -j KUBE-MARK-MASQ
//   -A KUBE-SVC-… -m statistic --mode random --probability 0.50000000000 -j KUBE-SEP-…
//   -A KUBE-SEP-… -p tcp -m tcp -j DNAT --to-destination 10.244.0.2:8080

import type { Family } from "../cni/address.ts";
import { QUOTED_WORD } from "../netfilter/iptables/listing.ts";
import type { IptablesMode } from "../netfilter/iptables/tools.ts";
import { append, emptyRules, frontendKey, noteLocalCidr, type ProxyRules, type ProxyStep } from "./rules.ts";

const COMMENT = new RegExp(String.raw` -m comment --comment (?:${QUOTED_WORD}|\S+)`);
const FRONTEND = /^(?: -d (\S+)\/(?:32|128))? -p (\w+)(?: -m \w+ --dport (\d+))? -j (KUBE-\S+)$/;
const DNAT =
  /^ -p \w+(?: -m recent --set(?: --name \S+| --mask \S+| --rsource)+)?(?: -m (?:tcp|udp|sctp))? -j DNAT --to-destination (\S+)$/;
const JUMP = /^(.*) -j (KUBE-(?:SEP|SVC|SVL|EXT|FW|XLB)-\w+)$/;
const SERVICE = / --comment "?([\w-]+\/[\w-]+)/;
const LOCAL_CIDR = /^-A KUBE-(?:SV[CL]-\w+|SERVICES) ! -s (\S+)/;
const SERVICE_CHAIN = /^KUBE-(?:SEP|SVC|SVL|EXT|FW|XLB)-/;

export function iptablesReader(backend: IptablesMode, family: Family) {
  const rules = emptyRules(backend, family);
  const jumpingToServices = new Set<string>();
  let hasServicesChain = false;
  let fault: string | undefined;

  function takeFrontend(chain: string, spec: string, line: string): void {
    // Skip the second rule of a node port, which only counts connections to loopback.
    if (spec.includes(" -m nfacct ")) return;
    const [, address, protocol = "", port, target] = FRONTEND.exec(spec) ?? [];
    const key = frontendKey(protocol, Number(port), address);
    if (!target || (chain === "KUBE-SERVICES") !== Boolean(address)) rules.strangers.push(line);
    else if (!port) fault ??= `this rule shows no port, as when an iptables before 1.8.8 prints a later one's: ${line}`;
    else if (!rules.frontends.has(key)) rules.frontends.set(key, { chain: target, service: SERVICE.exec(line)?.[1] });
  }

  function takeRule(chain: string, line: string): void {
    const spec = line.slice(`-A ${chain}`.length).replace(COMMENT, "");
    if (chain === "KUBE-SERVICES" || chain === "KUBE-NODEPORTS") takeFrontend(chain, spec, line);
    else if (SERVICE_CHAIN.test(chain)) append(rules, chain, stepOf(chain, spec, line));
  }

  return {
    take(rawLine: string): void {
      const line = rawLine.trimEnd();
      const chain = /^-A (\S+)/.exec(line)?.[1];
      if (line.startsWith(":KUBE-SERVICES ") || line === "-N KUBE-SERVICES") hasServicesChain = true;
      else if (!chain) return;
      else if (line.endsWith(" -j KUBE-MARK-MASQ")) noteLocalCidr(rules, LOCAL_CIDR.exec(line)?.[1]);
      else if (line.endsWith(" -j KUBE-SERVICES")) jumpingToServices.add(chain);
      else if (line.endsWith(" -j KUBE-NODEPORTS")) rules.servesNodePorts = true;
      else takeRule(chain, line);
    },
    /** Undefined if the table has no KUBE-SERVICES chain. Throws if kube-proxy's rules cannot be read. */
    end(): ProxyRules | undefined {
      if (fault) throw new Error(fault);
      const missingSharedRules = ["PREROUTING", "OUTPUT"].flatMap((chain) =>
        jumpingToServices.has(chain) ? [] : `${chain} does not jump to KUBE-SERVICES`,
      );
      return hasServicesChain ? { ...rules, missingSharedRules } : undefined;
    },
  };
}

function stepOf(chain: string, spec: string, line: string): ProxyStep | undefined {
  const endpoint = DNAT.exec(spec)?.[1];
  if (endpoint) return { when: "always", endpoints: [endpoint] };
  if (spec === "" || spec.endsWith(" -j KUBE-MARK-DROP")) return undefined;
  const [, match, target = ""] = JUMP.exec(spec) ?? [];
  const chains = [target];
  if (match === "") return { when: "always", chains };
  if (/^ -m statistic --mode random --probability [\d.]+$/.test(match ?? "")) return { when: "sometimes", chains };
  if (match?.startsWith(" -m recent --rcheck ")) return { when: "sticky", chains };
  if (match === " -m addrtype --src-type LOCAL") return { when: "node", chains };
  // In a KUBE-FW chain, a source match is an allowed range. Elsewhere it selects pods, which take the same path as the
  // node's own connections.
  if (/^ -[si] \S+$/.test(match ?? "")) return chain.startsWith("KUBE-FW-") ? { when: "sometimes", chains } : undefined;
  return { when: "unknown", text: line };
}
