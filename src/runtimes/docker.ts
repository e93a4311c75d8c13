// Lists containers through the Docker Engine API.

import * as z from "zod/mini";
import type { Pod } from "../cni/names.ts";
import { decode, nullableList } from "../host/schema.ts";
import { httpGet } from "./http.ts";
import type { RuntimeClient, Sandbox } from "./runtime.ts";

export const container = z.object({
  Id: z.string(),
  State: z.string(),
  Created: z.optional(z.number()),
  Names: nullableList(z.string()),
  Labels: z.nullish(z.record(z.string(), z.string())),
  HostConfig: z.nullish(z.object({ NetworkMode: z.optional(z.string()) })),
});
type Container = z.output<typeof container>;

const STATES = new Map<string, Sandbox["state"]>([
  ["running", "running"],
  ["paused", "running"],
  ["exited", "stopped"],
  ["dead", "stopped"],
]);

export const isRunning = ({ State }: Container): boolean => STATES.get(State) === "running";

export function podOfContainer({ Names, Labels }: Container): Pod | undefined {
  // `--link` adds a name such as /web/db, which may come first.
  const name =
    Labels?.["io.kubernetes.pod.name"] ?? Names?.find((each) => each.lastIndexOf("/") <= 0)?.replace(/^\//, "");
  return name ? { name, namespace: Labels?.["io.kubernetes.pod.namespace"] } : undefined;
}

/**
 * Returns a function that gets a path of the API. Undefined for podman, whose list would wait for the lock that podman
 * holds while it calls this plugin.
 */
export async function openDocker(socket: string, signal: AbortSignal) {
  const { headers } = await httpGet(socket, "/_ping", signal);
  if (headers["libpod-api-version"] || /^libpod/i.test(String(headers.server))) return undefined;
  // Use the daemon's newest API version, because no fixed version is accepted by both Docker 20.10 and 29.
  const version = String(headers["api-version"]);
  if (!/^\d+\.\d+$/.test(version)) throw new Error("its reply has no Docker API version");
  return async <Schema extends z.ZodMiniType>(path: string, schema: Schema): Promise<z.output<Schema>> =>
    decode(schema, (await httpGet(socket, `/v${version}${path}`, signal)).body);
}

export const list: RuntimeClient["list"] = async (socket, signal) => {
  const get = await openDocker(socket, signal);
  if (!get) return { runtime: "podman", ignored: "its list can hang" };
  const sandboxes = (await get("/containers/json?all=1", z.array(container))).map((each): Sandbox => {
    const { Id, State, Created, Labels, HostConfig } = each;
    const isPodSandbox = Labels?.["io.kubernetes.docker.type"] === "podsandbox";
    return {
      id: Id,
      state: STATES.get(State) ?? "changing",
      stateName: State,
      pod: podOfContainer(each),
      criSandbox: isPodSandbox,
      networkMode: isPodSandbox ? HostConfig?.NetworkMode : undefined,
      createdMs: Created && Created * 1000,
    };
  });
  return { runtime: "Docker", sandboxes };
};
