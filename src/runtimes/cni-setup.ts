// Where each runtime looks for CNI. CRI has no call for that, so each tells in a way of its own.

import { isAbsolute } from "node:path";
import { parseArgs } from "node:util";
import * as z from "zod/mini";
import { pluginEntry, savedEntrySchema } from "../cni/conflist.ts";
import { decode, type Infer, maybeFlag, maybeText, texts, validate } from "../host/schema.ts";
import { argumentsOf, processName, readPids } from "../netns/processes.ts";

export const cniSetupSchema = () =>
  z.object({
    confDir: z.string(),
    binDirs: texts(),
    /** The network of new pods, where that is not the first file's. */
    defaultNetwork: maybeText(),
    /** What it has loaded. Only containerd tells. */
    chains: z.optional(z.array(z.object({ name: z.string(), plugins: z.array(savedEntrySchema()) }))),
    /** It writes the rules of hostPorts itself, and tells no plugin of them. */
    mapsPorts: maybeFlag(),
    /** Where it keeps its sandboxes' state. */
    runRoot: maybeText(),
    /** Where a chain lacks a plugin, it puts pods on the next file's network. */
    skipsBrokenChains: maybeFlag(),
  });
type CniSetup = Infer<typeof cniSetupSchema>;

const cniconfig = z.object({
  PluginConfDir: z.string(),
  PluginDirs: z.array(z.string()),
  Networks: z.nullish(
    z.array(z.object({ Config: z.object({ Name: z.string(), Plugins: z.array(z.object({ Source: z.string() })) }) })),
  ),
});

/** From `cniconfig` in its verbose `Status`. */
export function containerdSetup(json: string): CniSetup {
  const { PluginConfDir, PluginDirs, Networks } = decode(cniconfig, json);
  const chains = (Networks ?? []).map(({ Config }) => ({
    name: Config.Name,
    plugins: Config.Plugins.map(({ Source }) => decode(pluginEntry, Source)),
  }));
  return { confDir: PluginConfDir, binDirs: PluginDirs, chains };
}

const crioConfig = z.object({
  crio: z.object({
    runroot: z.optional(z.string()),
    runtime: z.optional(z.object({ disable_hostport_mapping: z.optional(z.boolean()) })),
    network: z.object({
      network_dir: z.string(),
      plugin_dirs: z.array(z.string()),
      cni_default_network: z.optional(z.string()),
    }),
  }),
});

/** Its socket also speaks HTTP, and serves the configuration that it runs with as TOML. */
export async function crioSetup(socket: string, signal: AbortSignal): Promise<CniSetup> {
  const [{ httpGet }, { parse }] = await Promise.all([import("./http.ts"), import("smol-toml")]);
  const { body } = await httpGet(socket, "/config", signal);
  // Some of its limits are 64-bit numbers.
  const { network, runroot, runtime } = validate(crioConfig, parse(body, { integersAsBigInt: "asNeeded" })).crio;
  return absolute({
    confDir: network.network_dir,
    binDirs: network.plugin_dirs,
    defaultNetwork: network.cni_default_network || undefined,
    mapsPorts: !runtime?.disable_hostport_mapping,
    runRoot: runroot || undefined,
    skipsBrokenChains: !network.cni_default_network,
  });
}

const DOCKERSHIM_FLAGS = {
  "cni-conf-dir": { type: "string", default: "/etc/cni/net.d" },
  "cni-bin-dir": { type: "string", default: "/opt/cni/bin" },
} as const;

/**
 * cri-dockerd, and the kubelet that it was taken out of, have only their command line. `listener` made the socket,
 * which under socket activation is systemd.
 */
export function dockershimSetup(listener?: number): CniSetup {
  const isShim = listener !== undefined && /^(cri-dockerd|kubelet)$/.test(processName(listener));
  const [pid, another] = isShim ? [listener] : readPids().filter((each) => processName(each) === "cri-dockerd");
  const args = pid && !another ? argumentsOf(pid) : [];
  if (args.length === 0) throw new Error("its process cannot be found");
  const { values } = parseArgs({ args, options: DOCKERSHIM_FLAGS, strict: false });
  return absolute({
    confDir: String(values["cni-conf-dir"]),
    binDirs: String(values["cni-bin-dir"]).split(",").filter(Boolean),
  });
}

/** A relative path would be taken from our directory, and not from the runtime's. */
function absolute(setup: CniSetup): CniSetup {
  const relative = [setup.confDir, ...setup.binDirs].find((dir) => !isAbsolute(dir));
  if (relative !== undefined) throw new Error(`its directory ${JSON.stringify(relative)} is a relative path`);
  return setup;
}
