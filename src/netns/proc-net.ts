// Parsers for /proc/PID/net, which shows a namespace without our entering it. Each picks out its own lines,
// so they can be given several files in one text.
import { canonicalAddress } from "../cni/address.ts";
import { distinct } from "../host/text.ts";

/** From `fib_trie` and `if_inet6`: the addresses at which a pod can be reached. */
export function parseAddresses(text: string): string[] {
  const found = [];
  let leaf = "";
  for (const line of text.split("\n")) {
    leaf = /^ +\|-- ([\d.]+)$/.exec(line)?.[1] ?? leaf;
    if (/^ +\/32 \w+ LOCAL/.test(line)) found.push(leaf);
    const [ipv6] = /^[0-9a-f]{32}(?= )/.exec(line) ?? [];
    if (ipv6) found.push(ipv6.replace(/.{4}(?!$)/g, "$&:"));
  }
  return distinct(found.flatMap((address) => canonicalAddress(address) ?? [])).filter(isReachable);
}

export const isReachable = (address: string): boolean => !/^(127\.|::1$|fe80:)/.test(address);

/** From `dev`. Throws unless the text is that file, which always lists `lo`. */
export function parseLinkNames(text: string): string[] {
  const names = [...text.matchAll(/^ *([^ \n:]+): *\d+(?: +\d+){15}$/gm)].flatMap(([, name]) => name ?? []);
  if (names.length === 0) throw new Error("net/dev lists no interface");
  return names;
}

/** From `dev_mcast` and `igmp`, which between them number nearly every link in two reads. */
export function parseLinkIndexes(text: string): Map<string, number> {
  const rows = text.matchAll(/^(\d+)[ \t]+([^ \n:]+)[ :]/gm);
  return new Map([...rows].map(([, index, name = ""]) => [name, Number(index)]));
}

export interface NamespaceMount {
  inode: number;
  path: string;
}

/** From `mountinfo`. */
export function parseNamespaceMounts(text: string): NamespaceMount[] {
  return [...text.matchAll(/^\d+ \d+ \d+:\d+ net:\[(\d+)\] ([^ \n]+) [^\n]* - nsfs /gm)].map(
    ([, inode, path = ""]) => ({
      inode: Number(inode),
      path: path.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(Number.parseInt(octal, 8))),
    }),
  );
}
