// Reads `nft list table ip kube-proxy`, line by line. The JSON output is several times larger, and would have to be
// held in memory all at once.
//
//   map service-ips {
//     elements = { 10.96.1.1 . tcp . 80 : goto service-OZKOY7AO-default/web/tcp/http,
//   chain service-OZKOY7AO-default/web/tcp/http {
//     ip daddr 10.96.1.1 ip saddr != 10.244.0.0/16 jump mark-for-masquerade
//     numgen random mod 2 vmap { 0 : goto endpoint-…, 1 : goto endpoint-… }
//     meta l4proto tcp dnat ip to numgen random mod 2 map { 0 : 10.244.0.2 . 8080, 1 : … }     (the newer layout)
//   chain endpoint-4ZYW3LFU-default/web/tcp/http__10.244.0.2/8080 {
//     meta l4proto tcp dnat to 10.244.0.2:8080

import { type Family, joinHostPort } from "../cni/address.ts";
import { append, emptyRules, frontendKey, noteLocalCidr, type ProxyRules, type ProxyStep } from "./rules.ts";

const SERVICE_CHAIN = /^(?:service|local|external|endpoint)-[A-Z0-9]{8}-([\w-]+\/[\w-]+)?/;
const ELEMENT = /(?:([\da-f.:]+) \. )?(\w+) \. (\d+)(?: comment "[^"]*")? : (?:(?:goto|jump) ([^\s,]+)|\w+)/g;
const MAPS = ["service-ips", "service-nodeports"];
const LOCAL_CIDR = /saddr != (\S+\/\d+)/;
const MARK = /(?:^| )(?:jump mark-for-masquerade|meta mark set meta mark \| 0x[\da-f]+)$/;
const DNAT =
  /^(?:meta l4proto \w+ )?dnat (?:ip6? )?(?:addr \. port )?to (?:numgen random mod \d+ map \{ (.*) \}|(\S+:\d+))$/;

export function nftablesReader(family: Family) {
  const rules = emptyRules("nftables", family);
  const hooksJumpingToServices = new Set<string>();
  const consultedMaps = new Set<string>();
  let block = { kind: "", name: "", hook: "" };

  function takeElements(line: string): void {
    for (const [element, address, protocol = "", port, chain = ""] of line.matchAll(ELEMENT)) {
      const serviceChain = SERVICE_CHAIN.exec(chain);
      if (serviceChain)
        rules.frontends.set(frontendKey(protocol, Number(port), address), {
          chain,
          service: serviceChain[1],
        });
      else rules.strangers.push(element);
    }
  }

  function takeRule(rule: string): void {
    const { name } = block;
    const isServiceChain = SERVICE_CHAIN.test(name);
    if (MARK.test(rule))
      noteLocalCidr(rules, isServiceChain || name === "services" ? LOCAL_CIDR.exec(rule)?.[1] : undefined);
    else if (isServiceChain) append(rules, name, stepOf(rule));
    else if (rule.startsWith("type nat hook ")) block.hook = rule.split(" ")[3] ?? "";
    else if (rule.endsWith("jump services")) hooksJumpingToServices.add(block.hook);
    else if (name === "services") {
      const map = MAPS.find((each) => rule.endsWith(` vmap @${each}`));
      if (map) consultedMaps.add(map);
      else rules.strangers.push(rule);
    }
  }

  return {
    take(line: string): void {
      const [, kind, name] = /^\t(\w+) (\S+) \{$/.exec(line) ?? [];
      if (kind && name) block = { kind, name, hook: "" };
      else if (MAPS.includes(block.name)) takeElements(line);
      else if (block.kind === "chain" && line.startsWith("\t\t") && !line.startsWith("\t\tcomment "))
        takeRule(line.trim().replace(/ comment "[^"]*"$/, ""));
    },
    end(): ProxyRules {
      const missingSharedRules = [
        ...["prerouting", "output"].flatMap((hook) =>
          hooksJumpingToServices.has(hook) ? [] : `nat-${hook} does not jump to services`,
        ),
        ...MAPS.flatMap((map) => (consultedMaps.has(map) ? [] : `the chain services does not consult ${map}`)),
      ];
      // If some rules are not understood, one of them may be the jump that seems to be missing.
      return {
        ...rules,
        missingSharedRules: rules.strangers.length > 0 ? [] : missingSharedRules,
        servesNodePorts: true,
      };
    },
  };
}

function stepOf(rule: string): ProxyStep | undefined {
  if (rule.startsWith("update @affinity-")) return undefined;
  const [isDnat, choices, single] = DNAT.exec(rule) ?? [];
  if (isDnat) {
    const pairs = [...(choices ?? "").matchAll(/ : (\S+) \. (\d+)/g)];
    const endpoints = single ? [single] : pairs.map(([, address = "", port]) => joinHostPort(address, Number(port)));
    if (endpoints.length > 0) return { when: "always", endpoints };
  }
  const chains = [...rule.matchAll(/\b(?:goto|jump) ([^\s,]+)/g)].map(([, chain = ""]) => chain);
  if (chains.length === 0 || !chains.every((chain) => SERVICE_CHAIN.test(chain)))
    return { when: "unknown", text: rule };
  if (/^(?:goto|jump|numgen random mod \d+ vmap) /.test(rule)) return { when: "always", chains };
  if (/^ip6? saddr @affinity-\S+ goto /.test(rule)) return { when: "sticky", chains };
  if (rule.startsWith("fib saddr type local goto ")) return { when: "node", chains };
  // A source match selects pods, which take the same path as the node's own connections.
  return /^(?:ip6? saddr|iifname) \S+ goto /.test(rule) ? undefined : { when: "unknown", text: rule };
}
