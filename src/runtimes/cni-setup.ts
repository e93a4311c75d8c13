// Reads where each runtime looks for CNI configuration and plugins. CRI has no call for that, so each runtime needs its
// own method.

import { isAbsolute } from "node:path";
import { parseArgs } from "node:util";
import * as z from "zod/mini";
import { pluginEntry, savedEntrySchema } from "../cni/conflist.ts";
import { decode, type Infer, maybeFlag, maybeText, nullableList, texts, validate } from "../host/schema.ts";
import { argumentsOf, processName, readPids } from "../netns/processes.ts";

export const cniSetupSchema = () =>
  z.object({
    confDir: z.string(),
    binDirs: texts(),
    /** The network for new pods, if the runtime is configured to use another than the first file's. */
    defaultNetwork: maybeText(),
    /** The chains that the runtime has loaded. Only containerd reports them. */
    chains: z.optional(z.array(z.object({ name: z.string(), plugins: z.array(savedEntrySchema()) }))),
    /** The runtime writes the hostPort rules itself, and passes the ports to no plugin. */
    mapsPorts: maybeFlag(),
    /** The directory in which the runtime keeps the state of its sandboxes. */
    runRoot: maybeText(),
    /** If a plugin of a chain is missing, the runtime puts pods on the next file's network. */
    skipsBrokenChains: maybeFlag(),
  });
type CniSetup = Infer<typeof cniSetupSchema>;

const cniconfig = z.object({
  PluginConfDir: z.string(),
  PluginDirs: z.array(z.string()),
  Networks: nullableList(
    z.object({ Config: z.object({ Name: z.string(), Plugins: z.array(z.object({ Source: z.string() })) }) }),
  ),
});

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

const DOCKERSHIM_FLAGS = {
  "cni-conf-dir": { type: "string", default: "/etc/cni/net.d" },
  "cni-bin-dir": { type: "string", default: "/opt/cni/bin" },
} as const;

/** `json` is the `cniconfig` entry of containerd's verbose `Status` reply. */
export function containerdSetup(json: string): CniSetup {
  const { PluginConfDir, PluginDirs, Networks } = decode(cniconfig, json);
  const chains = (Networks ?? []).map(({ Config }) => ({
    name: Config.Name,
    plugins: Config.Plugins.map(({ Source }) => decode(pluginEntry, Source)),
  }));
  return { confDir: PluginConfDir, binDirs: PluginDirs, chains };
}

/** CRI-O's socket also speaks HTTP, and serves the running configuration as TOML. */
export async function crioSetup(socket: string, signal: AbortSignal): Promise<CniSetup> {
  const [{ httpGet }, { parse }] = await Promise.all([import("./http.ts"), import("smol-toml")]);
  const { body } = await httpGet(socket, "/config", signal);
  // Some limits in the configuration are 64-bit integers.
  const { network, runroot, runtime } = validate(crioConfig, parse(body, { integersAsBigInt: "asNeeded" })).crio;
  return requireAbsoluteDirs({
    confDir: network.network_dir,
    binDirs: network.plugin_dirs,
    defaultNetwork: network.cni_default_network || undefined,
    mapsPorts: !runtime?.disable_hostport_mapping,
    runRoot: runroot || undefined,
    skipsBrokenChains: !network.cni_default_network,
  });
}

/**
 * cri-dockerd and the kubelet's dockershim show their CNI setup only on their command line. `listenerPid` is the
 * process that created the socket, which is systemd under socket activation.
 */
export function dockershimSetup(listenerPid?: number): CniSetup {
  const isShim = listenerPid !== undefined && /^(cri-dockerd|kubelet)$/.test(processName(listenerPid));
  const [pid, secondPid] = isShim ? [listenerPid] : readPids().filter((each) => processName(each) === "cri-dockerd");
  const args = pid && !secondPid ? argumentsOf(pid) : [];
  if (args.length === 0) throw new Error("its process cannot be found");
  const { values } = parseArgs({ args, options: DOCKERSHIM_FLAGS, strict: false });
  return requireAbsoluteDirs({
    confDir: String(values["cni-conf-dir"]),
    binDirs: String(values["cni-bin-dir"]).split(",").filter(Boolean),
  });
}

/** A relative path would be resolved against our working directory instead of the runtime's. */
function requireAbsoluteDirs(setup: CniSetup): CniSetup {
  const relative = [setup.confDir, ...setup.binDirs].find((dir) => !isAbsolute(dir));
  if (relative !== undefined) throw new Error(`its directory ${JSON.stringify(relative)} is a relative path`);
  return setup;
}
