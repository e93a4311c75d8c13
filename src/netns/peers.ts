// Nested clusters reuse pod addresses, so an address alone does not tell that a namespace is one of this node's pods.

import * as z from "zod/mini";
import { decode } from "../cni/schema.ts";
import { attemptAsync } from "../host/attempt.ts";
import { outputOf, type Programs } from "../host/programs.ts";
import type { Link } from "./links.ts";
import { BUILT_IN_LINKS, runInside } from "./namespaces.ts";
import type { Namespace } from "./view.ts";

const LIST_LINKS = ["-json", "-details", "link", "show"];

const links = z.array(
  z.object({
    ifname: z.string(),
    ifindex: z.int(),
    link_index: z.optional(z.int()),
    linkinfo: z.optional(z.object({ info_kind: z.optional(z.string()) })),
  }),
);
type ListedLink = z.output<typeof links>[number];

const isVethOut = (link: ListedLink) => link.linkinfo?.info_kind === "veth" && link.link_index !== undefined;

/**
 * Our ends of each namespace's veths, by inode. A namespace that cannot be traced, or has a link of another kind,
 * is left out and so goes on counting as ours.
 */
export async function tracePeers(programs: Programs, namespaces: Namespace[]): Promise<Map<number, Link[]>> {
  const theirs = new Map<number, ListedLink[]>();
  for (const namespace of namespaces) {
    const listed = await attemptAsync(async () =>
      decode(links, (await runInside(programs, namespace, ["ip", ...LIST_LINKS])) ?? "[]"),
    );
    const own = listed.ok ? listed.value.filter(({ ifname }) => !BUILT_IN_LINKS.test(ifname)) : [];
    if (own.length > 0 && own.every(isVethOut)) theirs.set(namespace.inode, own);
  }
  if (theirs.size === 0) return new Map();

  // Listed twice, because a dump that races with a link's coming or going can skip another link.
  const listOurs = async () => decode(links, await outputOf(programs, "ip", LIST_LINKS));
  const ours = await attemptAsync(async () => [...(await listOurs()), ...(await listOurs())]);
  if (!ours.ok) return new Map();
  const byIndex = new Map(ours.value.map((link) => [link.ifindex, link]));
  const peerOf = (veth: ListedLink): Link[] => {
    const peer = byIndex.get(veth.link_index ?? 0);
    return peer?.link_index === veth.ifindex ? [{ name: peer.ifname, index: peer.ifindex }] : [];
  };
  return new Map([...theirs].map(([inode, veths]) => [inode, veths.flatMap(peerOf)]));
}
