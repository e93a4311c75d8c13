// What a trace knows about the programs that manage firewalls: which of them drops a packet, and how to open the port.
// No fix names the pod's address, because the pod loses it at its next restart, and another pod gets it.

import { familyOf } from "../cni/address.ts";
import type { Forward } from "../cni/ports.ts";
import { distinct } from "../host/collections.ts";
import { advice, command, type Fix } from "../host/fix.ts";
import { type ChainRef, iptablesFor, type NoChain } from "../netfilter/chains.ts";
import { optionsIn, targetOf } from "../netfilter/iptables/listing.ts";
import type { PathChain, Ruleset } from "./ruleset.ts";
import type { Step } from "./step.ts";

/** kube-router's and Calico's chains for one pod, and the chains of the ingress policies that these jump to. */
const POD_FIREWALL = /^(KUBE-POD-FW-|cali-tw-)/;
const INGRESS_POLICY = /^(KUBE-NWPLCY-(?!DEFAULT|COMMON)|cali-pi-)/;

/** nft may read any other name as syntax. */
const PLAIN_NFT_CHAIN = /^nftables (\w+) ([a-zA-Z][\w-]*) ([a-zA-Z][\w-]*)$/;

export function policySetterOf(chain: PathChain | NoChain): Step["setBy"] {
  const jumpsTo = (pattern: RegExp) => linesOf(chain).some((text) => pattern.test(text));
  if (jumpsTo(/ -j ufw6?-before-forward$/)) return "ufw";
  return jumpsTo(/ -j DOCKER-USER$/) ? "Docker" : undefined;
}

/** The names of the ingress policies that a pod's chain applies. Undefined for any other chain. */
export function networkPoliciesIn(ref: ChainRef, { chainAt }: Ruleset): string[] | undefined {
  const names = (POD_FIREWALL.test(ref.name) ? linesOf(chainAt(ref)) : []).flatMap((jump) => {
    const name = targetOf(jump) ?? "";
    const options = optionsIn(jump);
    if (!INGRESS_POLICY.test(name) || options.some((option) => option.name === "-s")) return [];
    // Calico names the policy inside its chain. kube-router ends the jump's comment with it.
    const [, calicoName] = /"Policy (\S+) ingress"/.exec(linesOf(chainAt({ ...ref, name })).join()) ?? [];
    const comment = options.find((option) => option.name === "--comment")?.values[0];
    const [, lastWord] = (name.startsWith("KUBE-") && /([\w./-]+)"$/.exec(comment ?? "")) || [];
    return calicoName ?? lastWord ?? name;
  });
  return names.length > 0 ? distinct(names) : undefined;
}

/** Who makes this step drop packets, if that is known. */
export function dropperOf({ place, setBy, policies }: Step): string | undefined {
  if (policies) return `the NetworkPolicy ${policies.join(" and ")}`;
  if (/ ufw6?-user-forward$/.test(place)) return "ufw";
  return /^nftables \w+ firewalld/.test(place) ? "firewalld" : setBy;
}

/** How to let a hostPort's connections pass this step. `podSubnet` is undefined for a pod that has a host route. */
export function firewallFixAt(step: Step, forward: Forward, podSubnet?: string): Fix | undefined {
  const { place, policies, isForwardPolicy } = step;
  const { protocol, hostPort, containerPort } = forward;
  if (policies)
    return advice(`admit the clients in a NetworkPolicy for this pod, with an ipBlock and port ${containerPort}`);
  // ufw has no rules for SCTP, and cannot match on the port before the DNAT.
  if (dropperOf(step) === "ufw" && protocol !== "sctp") {
    const rule = `proto ${protocol} to ${podSubnet ?? "PODS_SUBNET"} port ${containerPort}`;
    // A rule of ufw's that denies the port is somebody's decision.
    if (!isForwardPolicy || !podSubnet)
      return advice(`if the port should be open, run "ufw route prepend allow ${rule}"`);
    return command`ufw route allow proto ${protocol} to ${podSubnet} port ${containerPort}`;
  }
  if (/ firewalld_policy_drop /.test(place))
    return advice('firewalld is in panic mode; if the node need not be cut off, run "firewall-cmd --panic-off"');
  if (place.endsWith(" firewalld filter_FORWARD_dnat"))
    return advice('set StrictForwardPorts=no in /etc/firewalld/firewalld.conf, then run "firewall-cmd --reload"');
  if (!isForwardPolicy || dropperOf(step) === "firewalld") return undefined;

  // The rule goes last in the chain, so it admits only what the policy would drop, and overrides no other rule.
  const [, family, table = "", chain = ""] = PLAIN_NFT_CHAIN.exec(place) ?? [];
  if (family)
    return command`nft add rule ${family} ${table} ${chain} meta l4proto ${protocol} ct status dnat ct original proto-dst ${hostPort} accept`;
  const [, mode] = /^(iptables-\w+) filter FORWARD$/.exec(place) ?? [];
  if (!mode) return undefined;
  return command`${iptablesFor(mode, familyOf(forward.address))} -A FORWARD -p ${protocol} -m conntrack --ctstate DNAT --ctorigdstport ${hostPort} -j ACCEPT`;
}

const linesOf = (chain: PathChain | NoChain) => ("rules" in chain ? chain.rules.map(({ text }) => text) : []);
