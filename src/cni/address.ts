// Addresses are compared as text, so each is made canonical where it enters.
// `node:net` is not used because loading it costs more than the rest of an ADD.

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

export const familyOf = (address: string): Family => (address.includes(":") ? "ipv6" : "ipv4");

export const withoutPrefix = (cidr: string): string => cidr.replace(/\/\d+$/, "");

export function joinHostPort(address: string, port: number): string {
  return familyOf(address) === "ipv6" ? `[${address}]:${port}` : `${address}:${port}`;
}
