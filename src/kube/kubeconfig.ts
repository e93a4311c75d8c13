// The library takes 20 MiB, so only `--kubeconfig` loads it. Its API classes ignore the cluster's CA under Bun.

import type { RequestOptions } from "node:https";
import { dirname, resolve } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { load } from "js-yaml";
import * as z from "zod/mini";
import { validate } from "../cni/schema.ts";
import { readText } from "../host/files.ts";
import { bearerIn, type Credentials } from "./credentials.ts";

/** The library knows no `tokenFile`, which kube-proxy's own kubeconfig has. */
const tokenFiles = z.object({
  users: z.nullish(
    z.array(z.object({ name: z.string(), user: z.nullish(z.object({ tokenFile: z.nullish(z.string()) })) })),
  ),
});

export function loadKubeconfig(path: string): Credentials {
  const [config, text] = [new KubeConfig(), readText(path)];
  const { users } = validate(tokenFiles, load(text));
  config.loadFromString(text);
  config.makePathsAbsolute(dirname(path));
  const [cluster, user] = [config.getCurrentCluster(), config.getCurrentUser()];
  if (!config.currentContext) throw new Error("it has no current-context");
  if (!cluster || !user)
    throw new Error(`the ${cluster ? "user" : "cluster"} of its context ${config.currentContext} is not in it`);
  if (!URL.canParse(cluster.server) || !cluster.server.startsWith("https://"))
    throw new Error(`its server must begin with https://, and is ${cluster.server}`);
  if (cluster.proxyUrl) throw new Error("ledger does not connect through a proxy-url");
  const tokenFile = users?.find(({ name }) => name === user.name)?.user?.tokenFile;
  return {
    server: cluster.server.replace(/\/$/, ""),
    async authorize() {
      const options: RequestOptions = {};
      await config.applyToHTTPSOptions(options);
      const headers = tokenFile ? bearerIn(resolve(dirname(path), tokenFile)) : options.headers;
      return { ...options, headers, agent: undefined };
    },
  };
}
