// Addresses are compared as text, so each is made canonical where it enters.
// `node:net` is not used because loading it costs more than the rest of an ADD.

import * as z from "zod/mini";
import { distinct, memoized, once } from "../host/collections.ts";

export const FAMILIES = ["ipv4", "ipv6"] as const;
export type Family = (typeof FAMILIES)[number];

const IPV4 = /^(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?:\.(?!$)|$)){4}$/;

export function canonicalAddress(text: string): string | undefined {
  if (IPV4.test(text)) return text;
  const url = `http://[${text}]`;
  return /^[0-9a-f:.]+$/i.test(text) && URL.canParse(url) ? new URL(url).hostname.slice(1, -1) : undefined;
}

export function canonicalCidr(text: string): string | undefined {
  const [, written = "", length] = /^([^/]+)\/(\d{1,3})$/.exec(text) ?? [];
  const address = canonicalAddress(written);
  if (!address || Number(length) > (familyOf(address) === "ipv4" ? 32 : 128)) return undefined;
  return `${address}/${Number(length)}`;
}

export const familySchema = () => z.enum(FAMILIES);
export const addressSchema = once(() => z.string().check(z.refine((written) => canonicalAddress(written) === written)));
export const cidrSchema = once(() => z.string().check(z.refine((written) => canonicalCidr(written) === written)));

export const familyOf = (address: string): Family => (address.includes(":") ? "ipv6" : "ipv4");

export const withoutPrefix = (cidr: string): string => cidr.replace(/\/\d+$/, "");

export function joinHostPort(address: string, port: number): string {
  return familyOf(address) === "ipv6" ? `[${address}]:${port}` : `${address}:${port}`;
}

/** What `joinHostPort` begins with for this address, whatever the port. */
export const hostPrefixOf = (address: string): string => joinHostPort(address, 0).slice(0, -1);

/** Converts the 4 or 16 bytes in which the kernel stores an address. */
export function addressFrom(bytes: Buffer): string {
  if (bytes.length === 4) return bytes.join(".");
  const written = bytes.toString("hex").replace(/.{4}(?!$)/g, "$&:");
  return canonicalAddress(written) ?? written;
}

/** False for loopback and link-local addresses, which every namespace has. */
export const isRoutable = (address: string): boolean => !/^(127\.|::1$|fe80:)/.test(address);

export function numberOf(address: string): bigint {
  if (familyOf(address) === "ipv4")
    return BigInt(address.split(".").reduce((sum, part) => sum * 256 + Number(part), 0));
  const [head = [], tail = []] = address.split("::").map((half) => half.split(":").filter(Boolean));
  const groups = [...head, ...Array.from({ length: 8 - head.length - tail.length }, () => "0"), ...tail];
  return BigInt(`0x${groups.map((group) => group.padStart(4, "0")).join("")}`);
}

/** The first and the last of a run of numbers, such as addresses or ports. */
export type Range = readonly [bigint, bigint];

/** The range of a subnet, or of a single address. */
export function rangeOf(cidr: string): Range {
  const [base = "", length] = cidr.split("/");
  const hostBits = BigInt(length === undefined ? 0 : (familyOf(base) === "ipv4" ? 32 : 128) - Number(length));
  const first = (numberOf(base) >> hostBits) << hostBits;
  return [first, first + (1n << hostBits) - 1n];
}

export const contains = ([first, last]: Range, [from, to]: Range): boolean => first <= from && to <= last;

/** A test of whether an address lies in any of the subnets. */
export function inSubnets(cidrs: string[]): (address: string) => boolean {
  const subnets = cidrs.map((cidr) => ({ family: familyOf(cidr), range: rangeOf(cidr) }));
  return (address) =>
    subnets.some(({ family, range }) => family === familyOf(address) && contains(range, rangeOf(address)));
}

/** The address as the kernel stores it. */
export const bytesOf = (address: string): Buffer => bytesFrom(numberOf(address), familyOf(address));

export const addressAt = (number: bigint, family: Family): string => addressFrom(bytesFrom(number, family));

const bytesFrom = (number: bigint, family: Family) =>
  Buffer.from(number.toString(16).padStart(family === "ipv4" ? 8 : 32, "0"), "hex");

export const prefixLengthOf = (cidr: string): number => Number(cidr.split("/")[1]);

/** The subnet that an interface's address, given with its prefix length, lies in. */
export const subnetOf = (cidr: string): string =>
  `${addressAt(rangeOf(cidr)[0], familyOf(cidr))}/${prefixLengthOf(cidr)}`;

export const UNSPECIFIED = { ipv4: "0.0.0.0", ipv6: "::" };

export const isUnspecified = (address?: string): boolean => address === "0.0.0.0" || address === "::";

/**
 * Returns a lookup of the longest prefix that contains an address, or else its family. Prefixes nest, so two addresses
 * with the same longest prefix match all the same prefixes.
 */
export function longestPrefixIn(prefixes: string[]): (address: string) => string {
  const known = new Set(prefixes);
  const lengthsIn = memoized((family: string) =>
    distinct(prefixes.filter((prefix) => familyOf(prefix) === family).map(prefixLengthOf)).sort((a, b) => b - a),
  );
  return memoized((address: string) => {
    const family = familyOf(address);
    const enclosing = lengthsIn(family).map((length) => subnetOf(`${address}/${length}`));
    return enclosing.find((prefix) => known.has(prefix)) ?? family;
  });
}
