import type { Api } from "../kube/api.ts";
import { findCredentials } from "../kube/credentials.ts";
import { UsageError } from "./command.ts";
import type { Flags } from "./flags.ts";

/** Undefined without credentials. The client is loaded only with them, since most commands never need it. */
export async function findApi(flags: Flags): Promise<Api | undefined> {
  const credentials = await findCredentials(flags.kubeconfig);
  return credentials && (await import("../kube/api.ts")).openApi(credentials);
}

/** For the flag that cannot do without. */
export async function requireApi(flags: Flags, flag: keyof Flags): Promise<Api> {
  const api = await findApi(flags);
  if (!api) throw new UsageError(`--${flag} needs --kubeconfig, or a pod with a service account token`);
  return api;
}
