// Lists containers through the Docker Engine API.

import * as z from "zod/mini";
import { decode } from "../host/schema.ts";
import { httpGet } from "./http.ts";
import type { RuntimeClient, Sandbox } from "./runtime.ts";

const containers = z.array(
  z.object({
    Id: z.string(),
    State: z.string(),
    Created: z.optional(z.number()),
    Names: z.nullish(z.array(z.string())),
    Labels: z.nullish(z.record(z.string(), z.string())),
    HostConfig: z.nullish(z.object({ NetworkMode: z.optional(z.string()) })),
  }),
);

const STATES = new Map<string, Sandbox["state"]>([
  ["running", "running"],
  ["paused", "running"],
  ["exited", "stopped"],
  ["dead", "stopped"],
]);

export const list: RuntimeClient["list"] = async (socket, signal) => {
  const { headers } = await httpGet(socket, "/_ping", signal);
  // podman's list would wait for the lock that podman holds while it calls this plugin.
  const isPodman = headers["libpod-api-version"] || /^libpod/i.test(String(headers.server));
  if (isPodman) return { runtime: "podman", ignored: "its list can hang" };
  // Use the daemon's newest API version, because no fixed version is accepted by both Docker 20.10 and 29.
  const version = String(headers["api-version"]);
  if (!/^\d+\.\d+$/.test(version)) throw new Error("its reply has no Docker API version");

  const { body } = await httpGet(socket, `/v${version}/containers/json?all=1`, signal);
  const sandboxes = decode(containers, body).map(({ Id, State, Created, Names, Labels, HostConfig }): Sandbox => {
    const name = Labels?.["io.kubernetes.pod.name"] ?? Names?.[0]?.replace(/^\//, "");
    const isPodSandbox = Labels?.["io.kubernetes.docker.type"] === "podsandbox";
    return {
      id: Id,
      state: STATES.get(State) ?? "changing",
      stateName: State,
      pod: name ? { name, namespace: Labels?.["io.kubernetes.pod.namespace"] } : undefined,
      criSandbox: isPodSandbox,
      networkMode: isPodSandbox ? HostConfig?.NetworkMode : undefined,
      createdMs: Created && Created * 1000,
    };
  });
  return { runtime: "Docker", sandboxes };
};
