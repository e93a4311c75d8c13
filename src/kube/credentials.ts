// Finds the API server's address, the credentials for it, and this node's name.

import { existsSync } from "node:fs";
import { homedir, hostname } from "node:os";
import { join } from "node:path";
import { joinHostPort } from "../cni/address.ts";
import { attemptAsync } from "../host/failure.ts";
import { readText } from "../host/files.ts";
import type { Credentials } from "./api.ts";

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";

/** The kubeconfig's credentials, or else those of the pod's service account. Undefined if there is neither. */
export const findCredentials = async (kubeconfig?: string): Promise<Credentials | undefined> =>
  kubeconfig ? credentialsFrom([kubeconfig]) : podCredentials();

/** As `findCredentials`, but also tries the files that kubectl would use. */
export async function findOperatorCredentials(kubeconfig?: string, context?: string): Promise<Credentials | undefined> {
  const named = kubeconfig ? [kubeconfig] : (process.env.KUBECONFIG ?? "").split(":").filter(existsSync);
  if (named.length > 0) return credentialsFrom(named, context);
  // A $KUBECONFIG that names no file must not lead to another cluster.
  if (process.env.KUBECONFIG) throw new Error(`$KUBECONFIG names no file that exists: ${process.env.KUBECONFIG}`);
  const usual = join(homedir(), ".kube/config");
  return podCredentials() ?? (existsSync(usual) ? credentialsFrom([usual], context) : undefined);
}

async function credentialsFrom(paths: string[], context?: string): Promise<Credentials> {
  const loaded = await attemptAsync(async () => (await import("./kubeconfig.ts")).loadKubeconfig(paths, context));
  if (!loaded.ok) throw new Error(`cannot use the kubeconfig ${paths.join(":")}: ${loaded.error.message}`);
  return loaded.value;
}

/** The given name, else $NODE_NAME, else the name that a kubelet would choose. */
export const nodeNameOf = (given?: string): string => given ?? (process.env.NODE_NAME || hostname().toLowerCase());

function podCredentials(): Credentials | undefined {
  const {
    KUBERNETES_SERVICE_HOST: host,
    KUBERNETES_SERVICE_PORT: port = 443,
    LEDGER_POD_ROOT: root = "",
  } = process.env;
  // The image runs ledger chrooted into the node's root. LEDGER_POD_ROOT is the path to the pod's own root.
  const dir = root + SERVICE_ACCOUNT;
  if (!host || !existsSync(`${dir}/token`)) return undefined;
  return {
    server: `https://${joinHostPort(host, Number(port))}`,
    authorize: async () => ({
      ca: readText(`${dir}/ca.crt`),
      headers: { authorization: `Bearer ${readText(`${dir}/token`).trim()}` },
    }),
  };
}
