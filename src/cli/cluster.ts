// A command's access to the Kubernetes API.

import { Failure, failed, type Reading, succeeded } from "../host/failure.ts";
import type { Api } from "../kube/api.ts";
import { findCredentials, findOperatorCredentials, nodeNameOf } from "../kube/credentials.ts";
import { HTTP, isRefusal } from "../kube/refusal.ts";
import type { ServiceCheck } from "../services/check.ts";
import type { Mismatch } from "../services/compare.ts";
import type { Context } from "./context.ts";
import type { Flags } from "./flags.ts";

/** `what` is the flag or command that needs the API, for the error. */
export async function requireApi(flags: Flags, what: string): Promise<Api> {
  const api = await findApi(flags);
  if (!api) throw new Failure("usage", `${what} needs --kubeconfig, or a pod with a service account token`);
  return api;
}

/** For a command about the whole cluster, which an operator runs where kubectl works. */
export async function operatorsApi({ kubeconfig, context }: Flags): Promise<Api> {
  const credentials = await findOperatorCredentials(kubeconfig, context);
  if (!credentials) throw new Failure("usage", "there is no kubeconfig: give --kubeconfig, or set KUBECONFIG");
  return (await import("../kube/api.ts")).openApi(credentials);
}

/**
 * Undefined without credentials. Also undefined in a pod that may not list Services, unless `--kubeconfig` was given,
 * because the chart grants that right only on request.
 */
export async function readServices(
  { flags, programs }: Context,
  only?: (mismatch: Mismatch) => boolean,
): Promise<Reading<ServiceCheck>> {
  try {
    const api = await findApi(flags);
    if (!api) return undefined;
    const [{ checkServices }, { readCluster }] = await Promise.all([
      import("../services/check.ts"),
      import("../kube/list.ts"),
    ]);
    const readState = () => readCluster(api, nodeNameOf(flags["node-name"]));
    return succeeded(await checkServices({ api, path: programs.path, readState }, { only }));
  } catch (error) {
    return !flags.kubeconfig && isRefusal(error, HTTP.forbidden) ? undefined : failed(error);
  }
}

/** Undefined without credentials. The client is loaded only if there are some, because most commands never need it. */
async function findApi(flags: Flags): Promise<Api | undefined> {
  const credentials = await findCredentials(flags.kubeconfig);
  return credentials && (await import("../kube/api.ts")).openApi(credentials);
}
