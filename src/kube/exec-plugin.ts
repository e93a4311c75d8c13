// A kubeconfig's `exec`: a program that prints a credential, as EKS, GKE and AKS use.

import { execFile } from "node:child_process";
import { resolve } from "node:path";
import { promisify } from "node:util";
import * as z from "zod/mini";
import { attempt } from "../host/failure.ts";
import { nullableList, nullableText } from "../host/schema.ts";

const PATIENCE_MS = 14_000;
/** A credential is not used in its last seconds, because it could expire during the request. */
const MARGIN_MS = 10_000;

export const execPlugin = z.object({
  apiVersion: nullableText(),
  command: z.string(),
  args: nullableList(z.coerce.string()),
  env: nullableList(z.object({ name: z.string(), value: z.coerce.string() })),
  provideClusterInfo: z.nullish(z.boolean()),
});

const execCredential = z.object({
  status: z.object({
    token: nullableText(),
    clientCertificateData: nullableText(),
    clientKeyData: nullableText(),
    expirationTimestamp: nullableText(),
  }),
});
type Credential = z.output<typeof execCredential>["status"];

const exited = z.object({ code: z.nullable(z.number()), stderr: z.string() });

/**
 * The program may take seconds and call a cloud API, so all requests share one credential until it expires or is
 * refused.
 */
export function openExecPlugin(plugin: z.output<typeof execPlugin>, dir: string, clusterInfo: () => object) {
  const { apiVersion, command, args, env, provideClusterInfo } = plugin;
  let latest: { credential: Promise<Credential>; expiresMs: number } | undefined;

  async function run(): Promise<Credential> {
    const spec = { interactive: false, cluster: provideClusterInfo ? clusterInfo() : undefined };
    const variables = {
      ...process.env,
      ...Object.fromEntries((env ?? []).map(({ name, value }) => [name, value])),
      KUBERNETES_EXEC_INFO: JSON.stringify({ apiVersion, kind: "ExecCredential", spec }),
    };
    const program = command.includes("/") ? resolve(dir, command) : command;
    const running = promisify(execFile)(program, args ?? [], {
      env: variables,
      timeout: PATIENCE_MS,
      killSignal: "SIGKILL",
    });
    running.child.stdin?.end();
    const { stdout } = await running.catch((error: unknown) => {
      // The original error quotes the arguments, which may hold a secret.
      const exit = exited.safeParse(error).data;
      if (!exit) throw error;
      throw new Error(
        `its exec plugin ${exit.code === null ? "was ended" : "failed"}: ${exit.stderr.trim().slice(0, 300)}`,
      );
    });
    const parsed = attempt(() => execCredential.parse(JSON.parse(stdout)).status);
    if (!parsed.ok) throw new Error("its exec plugin printed no ExecCredential");
    return parsed.value;
  }

  return {
    async credential(): Promise<Credential> {
      if (!latest || latest.expiresMs - MARGIN_MS < Date.now())
        latest = { credential: run(), expiresMs: Number.POSITIVE_INFINITY };
      const current = latest;
      try {
        const credential = await current.credential;
        current.expiresMs = Date.parse(credential.expirationTimestamp ?? "") || Number.POSITIVE_INFINITY;
        return credential;
      } catch (error) {
        current.expiresMs = 0;
        throw error;
      }
    },
    forget(): void {
      latest = undefined;
    },
  };
}
