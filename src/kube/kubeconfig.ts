// One context of a kubeconfig, as kubectl reads it.
//
// A token or a key can be pasted into any field by mistake, and errors reach logs and Events. So no error quotes the
// file.

import { statSync } from "node:fs";
import type { RequestOptions } from "node:https";
import { dirname, resolve } from "node:path";
import { load, YAMLException } from "js-yaml";
import * as z from "zod/mini";
import { messageOf } from "../host/failure.ts";
import { readText } from "../host/files.ts";
import { nullableList, nullableText, validate } from "../host/schema.ts";
import type { Credentials } from "./api.ts";
import { execPlugin, openExecPlugin } from "./exec-plugin.ts";

const MOST_MIB = 4;

/** Only the current context's entries are validated in full, so that a fault in another cluster's does no harm. */
const named = () => nullableList(z.looseObject({ name: z.coerce.string() }));
const file = z.object({
  "current-context": z.nullish(z.coerce.string()),
  contexts: named(),
  clusters: named(),
  users: named(),
});
const context = z.object({ context: z.object({ cluster: z.coerce.string(), user: z.coerce.string() }) });
const cluster = z.object({
  cluster: z.object({
    server: z.string(),
    "certificate-authority": nullableText(),
    "certificate-authority-data": nullableText(),
    "insecure-skip-tls-verify": z.nullish(z.boolean()),
    "tls-server-name": nullableText(),
    "proxy-url": nullableText(),
    extensions: named(),
  }),
});
const user = z.object({
  user: z.nullish(
    z.object({
      token: nullableText(),
      tokenFile: nullableText(),
      "client-certificate": nullableText(),
      "client-certificate-data": nullableText(),
      "client-key": nullableText(),
      "client-key-data": nullableText(),
      username: nullableText(),
      password: nullableText(),
      as: nullableText(),
      exec: z.nullish(execPlugin),
      "auth-provider": z.nullish(z.object({ config: z.nullish(z.object({ "id-token": nullableText() })) })),
    }),
  ),
});

/** As in kubectl, the first file that has a name defines it, and paths are relative to that file. */
export function loadKubeconfig(paths: string[], contextName?: string): Credentials {
  try {
    return credentialsIn(paths.map(readKubeconfig), contextName);
  } catch (error) {
    throw withoutFileContent(error);
  }
}

function readKubeconfig(path: string, _: number, all: string[]) {
  if (statSync(path).size > MOST_MIB * 2 ** 20) throw new Error(`it is larger than ${MOST_MIB} MiB`);
  const content = readText(path);
  if (!content.trim() && all.length === 1) throw new Error("it is empty");
  return { ...validate(file, content.trim() ? load(content) : {}), dir: dirname(path) };
}

function credentialsIn(configs: ReturnType<typeof readKubeconfig>[], contextName?: string): Credentials {
  const chosen = contextName ? `the context ${contextName}` : "its current context";
  function entry(kind: "context" | "cluster" | "user", name?: string | null) {
    for (const config of configs) {
      const found = config[`${kind}s`]?.find((each) => each.name === name);
      if (found) return { ...found, dir: config.dir };
    }
    throw new Error(`${kind === "context" ? chosen : `the ${kind} of ${chosen}`} is not in it`);
  }
  const name = contextName ?? configs.map((config) => config["current-context"]).find(Boolean);
  if (!name) throw new Error("it has no current-context");
  const current = validate(context, entry("context", name)).context;
  const [clusterEntry, userEntry] = [entry("cluster", current.cluster), entry("user", current.user)];
  const where = validate(cluster, clusterEntry).cluster;
  const who = validate(user, userEntry).user ?? {};
  const server = URL.parse(where.server);
  if (server?.protocol !== "https:") throw new Error("its server must begin with https://");
  if (where["proxy-url"]) throw new Error("ledger does not connect through a proxy-url");

  const fileAt = (path?: string | null, { dir } = userEntry) => (path ? readText(resolve(dir, path)) : undefined);
  const pem = (data?: string | null, path?: string | null, owner = userEntry) =>
    data ? Buffer.from(data, "base64").toString() : fileAt(path, owner);
  const ca = () => pem(where["certificate-authority-data"], where["certificate-authority"], clusterEntry);
  const clusterInfo = () => ({
    server: where.server,
    "tls-server-name": where["tls-server-name"] ?? undefined,
    "insecure-skip-tls-verify": where["insecure-skip-tls-verify"] ?? undefined,
    "certificate-authority-data": Buffer.from(ca() ?? "").toString("base64") || undefined,
    config: where.extensions?.find(({ name }) => name === "client.authentication.k8s.io/exec")?.extension,
  });
  const plugin = who.exec && openExecPlugin(who.exec, userEntry.dir, clusterInfo);

  async function authorize(): Promise<RequestOptions> {
    const issued = await plugin?.credential();
    const token =
      issued?.token ?? fileAt(who.tokenFile)?.trim() ?? who.token ?? who["auth-provider"]?.config?.["id-token"];
    const headers = {
      ...(token && { authorization: `Bearer ${token}` }),
      ...(who.as && { "impersonate-user": who.as }),
    };
    // The HTTP client would refuse such a header too, but its error would contain the token.
    if (/[^ -~]/.test(Object.values(headers).join())) throw new Error("the token is not one line of ASCII");
    return {
      ca: ca(),
      cert: issued?.clientCertificateData ?? pem(who["client-certificate-data"], who["client-certificate"]),
      key: issued?.clientKeyData ?? pem(who["client-key-data"], who["client-key"]),
      rejectUnauthorized: !where["insecure-skip-tls-verify"],
      ...(where["tls-server-name"] && { servername: where["tls-server-name"] }),
      ...(who.username && { auth: `${who.username}:${who.password ?? ""}` }),
      headers,
    };
  }
  return {
    server: `${server.origin}${server.pathname.replace(/\/$/, "")}`,
    authorize: () => authorize().catch((error: unknown) => Promise.reject(withoutFileContent(error))),
    forget: plugin?.forget,
  };
}

/** Rewords the errors that quote the file: the YAML parser's show nearby lines, and system errors name a path. */
function withoutFileContent(error: unknown): Error {
  if (error instanceof YAMLException) {
    const { mark } = error;
    return new Error(`it is not valid YAML${mark ? ` at line ${mark.line + 1}, column ${mark.column + 1}` : ""}`);
  }
  const code = error instanceof Error && "code" in error ? error.code : undefined;
  return new Error(code ? `a file or program that the kubeconfig names cannot be used: ${code}` : messageOf(error));
}
