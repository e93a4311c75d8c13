// The names that the reference plugins give their chains, and the hashes by which their rules name a container.

import { shortHash } from "../host/hash.ts";

/** How many hex digits portmap's `CNI-DN-` chain and ipMasq's `CNI-` chain have in common. */
export const CHAIN_DIGITS = 21;

export const chainFingerprint = (network: string, id: string): string => shortHash(network + id, CHAIN_DIGITS);

/** The hash in the names of the chains that the CNI plugins write for an attachment. */
export const fingerprintOf = ({ id, network }: { id: string; network: string }): string =>
  chainFingerprint(network, id);

export const dnatChainOf = (fingerprint: string): string => `CNI-DN-${fingerprint}`;

export const dnatChainName = (network: string, id: string): string => dnatChainOf(chainFingerprint(network, id));

/** What ipMasq's nftables comments start with. */
export const instanceFingerprint = (network: string, id: string, ifname: string): string =>
  `${shortHash(network, 16)}-${shortHash(`${ifname}:${id}`, 16)}`;

/** The chain that every hostPort packet passes. */
export const DNAT_CHAIN = "CNI-HOSTPORT-DNAT";

/** Before portmap 1.9, packets meet this nftables chain ahead of `hostports`. */
export const HOST_IP_CHAIN = "hostip_hostports";

export const SNAT_CHAIN = "CNI-HOSTPORT-SNAT";

export const SETMARK_CHAIN = "CNI-HOSTPORT-SETMARK";

export const MASQ_CHAIN = "CNI-HOSTPORT-MASQ";

/** The firewall plugin's chain, in the filter table. */
export const FORWARD_CHAIN = "CNI-FORWARD";
