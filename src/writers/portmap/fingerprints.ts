import { shortHash } from "../../host/hash.ts";

/** The digits that portmap's `CNI-DN-` chain and ipMasq's `CNI-` chain have in common. */
export const CHAIN_DIGITS = 21;

export const chainFingerprint = (network: string, id: string): string => shortHash(network + id, CHAIN_DIGITS);

export const dnatChainName = (network: string, id: string): string => `CNI-DN-${chainFingerprint(network, id)}`;

/** What ipMasq's nftables comments start with. */
export const instanceFingerprint = (network: string, id: string, ifname: string): string =>
  `${shortHash(network, 16)}-${shortHash(`${ifname}:${id}`, 16)}`;
