// The library takes 20 MiB, so only `--kubeconfig` loads it. Its API classes ignore the cluster's CA under Bun.
//
// A slip of the hand can put a token or a key in any field, and errors reach logs and Events. So none quotes the file.

import type { RequestOptions } from "node:https";
import { dirname, resolve } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { load, YAMLException } from "js-yaml";
import * as z from "zod/mini";
import { validate } from "../cni/schema.ts";
import { messageOf } from "../host/attempt.ts";
import { readText } from "../host/files.ts";
import { bearerIn, type Credentials } from "./bearer.ts";

/** The library knows no `tokenFile`, which kube-proxy's own kubeconfig has. */
const tokenFiles = z.object({
  users: z.nullish(
    z.array(z.object({ name: z.string(), user: z.nullish(z.object({ tokenFile: z.nullish(z.string()) })) })),
  ),
});

export function loadKubeconfig(path: string): Credentials {
  const text = readText(path);
  try {
    return credentialsIn(text, dirname(path));
  } catch (error) {
    throw withoutQuotes(error);
  }
}

function credentialsIn(text: string, dir: string): Credentials {
  const config = new KubeConfig();
  const { users } = validate(tokenFiles, load(text));
  config.loadFromString(text);
  config.makePathsAbsolute(dir);
  const [cluster, user] = [config.getCurrentCluster(), config.getCurrentUser()];
  if (!config.currentContext) throw new Error("it has no current-context");
  if (!cluster || !user) throw new Error(`the ${cluster ? "user" : "cluster"} of its current context is not in it`);
  const server = URL.parse(cluster.server);
  if (server?.protocol !== "https:") throw new Error("its server must begin with https://");
  if (cluster.proxyUrl) throw new Error("ledger does not connect through a proxy-url");
  const tokenFile = users?.find(({ name }) => name === user.name)?.user?.tokenFile;

  async function authorize(): Promise<RequestOptions> {
    const options: RequestOptions = {};
    await config.applyToHTTPSOptions(options);
    const headers = tokenFile ? bearerIn(resolve(dir, tokenFile)) : options.headers;
    // The HTTP client would refuse it too, and print it.
    if (/[^ -~]/.test(Object.values(headers ?? {}).join())) throw new Error("the token is not one line of ASCII");
    return { ...options, headers, agent: undefined };
  }
  return {
    server: `${server.origin}${server.pathname.replace(/\/$/, "")}`,
    authorize: () => authorize().catch((error: unknown) => Promise.reject(withoutQuotes(error))),
  };
}

/** The YAML parser shows the lines around a fault, and the system names the path that it could not open. */
function withoutQuotes(error: unknown): Error {
  if (error instanceof YAMLException) {
    const { mark } = error;
    return new Error(`it is not valid YAML${mark ? ` at line ${mark.line + 1}, column ${mark.column + 1}` : ""}`);
  }
  const code = error instanceof Error && "code" in error ? error.code : undefined;
  return new Error(code ? `a file or program that the kubeconfig names cannot be used: ${code}` : messageOf(error));
}
