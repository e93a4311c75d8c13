// What a network's configuration says of its addresses.

import * as z from "zod/mini";
import type { Conflist } from "./conflist.ts";

const ipam = z.lazy(() => z.nullish(z.object({ type: z.nullish(z.string()), dataDir: z.nullish(z.string()) })));
const mainPlugin = z.lazy(() => z.object({ ipam, delegate: z.nullish(z.object({ ipam })) }));

/** Where host-local keeps this network's leases, if its configuration says. flannel hands its `ipam` on to host-local. */
export function leaseDirOf({ plugins }: Conflist): string | undefined {
  // It need not be the first plugin: Nomad's chain begins with loopback.
  const settings = plugins
    .map((plugin) => mainPlugin.safeParse(plugin).data)
    .flatMap((main) => main?.ipam ?? main?.delegate?.ipam ?? []);
  const { type, dataDir } = settings[0] ?? {};
  return (type ?? "host-local") === "host-local" && dataDir?.startsWith("/") ? dataDir : undefined;
}
