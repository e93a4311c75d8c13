// Asks dockerd for its bridges, their endpoints, and the ports of the running containers. No container is inspected,
// because that blocks while the container starts.

import * as z from "zod/mini";
import { canonicalAddress, withoutPrefix } from "../../cni/address.ts";
import { hasCode } from "../../host/failure.ts";
import { maybeText, nullableList } from "../../host/schema.ts";
import { container, isRunning, openDocker, podOfContainer } from "../../runtimes/docker.ts";
import type { BridgeEndpoint, Published } from "../published.ts";
import { readSettings } from "./settings.ts";

const port = z.object({ IP: maybeText(), PublicPort: z.optional(z.int()), PrivatePort: z.int(), Type: z.string() });
const containers = z.array(z.extend(container, { Ports: nullableList(port) }));

const network = z.object({
  Id: z.string(),
  Name: z.string(),
  Driver: z.string(),
  Options: z.nullish(z.object({ "com.docker.network.bridge.name": maybeText() })),
  Containers: z.nullish(z.record(z.string(), z.object({ IPv4Address: maybeText(), IPv6Address: maybeText() }))),
});

/** The containers are listed first. A container that starts in between then has an endpoint and is not running. */
export async function readPublished(socket: string, signal: AbortSignal): Promise<Published | undefined> {
  const get = await openDocker(socket, signal);
  if (!get) return undefined;
  const running = new Map((await get("/containers/json", containers)).filter(isRunning).map((each) => [each.Id, each]));
  const listed = (await get("/networks", z.array(network))).filter(({ Driver }) => Driver === "bridge");
  // The list of networks leaves out their endpoints. A network may have been removed since.
  const inspected = listed.map(({ Id }) =>
    get(`/networks/${encodeURIComponent(Id)}`, network).catch((error: unknown) =>
      hasCode(error, "http-404") ? [] : Promise.reject(error),
    ),
  );
  const networks = (await Promise.all(inspected)).flat();

  const endpoints = networks.flatMap((each) =>
    Object.entries(each.Containers ?? {}).map(([id, { IPv4Address = "", IPv6Address = "" }]): BridgeEndpoint => {
      const owner = running.get(id);
      return {
        id,
        pod: owner && podOfContainer(owner),
        network: each.Name,
        bridge: bridgeOf(each),
        addresses: [IPv4Address, IPv6Address].flatMap((cidr) => canonicalAddress(withoutPrefix(cidr)) ?? []),
        mappings: owner && (owner.Ports ?? []).flatMap(mappingOf),
      };
    }),
  );
  return { writer: "Docker", bridges: networks.map(bridgeOf), endpoints, ...readSettings() };
}

const bridgeOf = ({ Id, Options }: z.output<typeof network>) =>
  Options?.["com.docker.network.bridge.name"] || `br-${Id.slice(0, 12)}`;

/** A port that is only exposed has no public port. */
const mappingOf = ({ IP = "", PublicPort, PrivatePort, Type }: z.output<typeof port>) =>
  PublicPort ? { protocol: Type, hostPort: PublicPort, hostIP: canonicalAddress(IP), containerPort: PrivatePort } : [];
