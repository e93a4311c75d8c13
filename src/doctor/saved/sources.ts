// What the checks read beside the evidence, as a snapshot has it.

import * as z from "zod/mini";
import type { CacheFile, LeaseFile } from "../../cni/attachment.ts";
import type { Addressing } from "../../cni/ipam.ts";
import type { HostPort } from "../../cni/ports.ts";
import type { Chain, InvalidFile } from "../../config/chains.ts";
import { MODES } from "../../config/settings.ts";
import type { CniSetup } from "../../runtimes/cni-setup.ts";
import type { PortHolder } from "../../runtimes/nerdctl.ts";
import type { RuntimeStatus } from "../../runtimes/status.ts";
import { address, cidr, forward } from "../../store/formats.ts";
import type { RepairReadings } from "../../verdict/repair.ts";
import type { NativeRules, Network, NetworkMode, NodeConfig, PluginSearch, ReadingsOf, Sources } from "../snapshot.ts";
import { backend, bigNumber, family, maybeFlag, maybeText, readingOf, shapeOf, text, texts } from "./codecs.ts";
import { conflistShape, savedEntry } from "./conflist.ts";
import { cachedAttachment, ruleReading } from "./evidence.ts";

const chain = shapeOf<Chain>({
  ...conflistShape,
  kind: z.enum(["conflist", "multus", "nerdctl", "cached"]),
  path: text,
  at: z.array(z.union([text, z.int()])),
  inline: z.array(savedEntry),
  dropIns: z.array(z.object({ path: text, entry: savedEntry })),
  dropInDir: maybeText,
  runtimeMapsPorts: maybeFlag,
  isActive: z.boolean(),
});

const cniSetup = shapeOf<CniSetup>({
  confDir: text,
  binDirs: texts,
  defaultNetwork: maybeText,
  mapsPorts: maybeFlag,
  runRoot: maybeText,
  skipsBrokenChains: maybeFlag,
  chains: z.optional(z.array(z.object({ name: text, plugins: z.array(savedEntry) }))),
});

const runtimeStatus = shapeOf<RuntimeStatus>({
  runtime: text,
  socket: text,
  runsPods: z.boolean(),
  mayBeIncidental: z.boolean(),
  loadsDropIns: z.boolean(),
  polls: z.boolean(),
  whyNotReady: maybeText,
  cni: z.optional(cniSetup),
  whyUntold: maybeText,
});

const config = shapeOf<NodeConfig>({
  confDir: text,
  chains: z.array(chain),
  invalid: z.array(
    shapeOf<InvalidFile>({ path: text, why: text, isActive: z.boolean(), mayHaveEntry: maybeFlag, network: maybeText }),
  ),
  loadsDropIns: maybeFlag,
  runsNomad: maybeFlag,
  multusMemoryFault: maybeText,
  callsNoPlugin: maybeFlag,
  runtimes: z.array(runtimeStatus),
});

const addressing = shapeOf<Addressing>({
  pools: z.array(z.array(z.object({ subnet: cidr(), range: z.tuple([bigNumber, bigNumber]), gateway: bigNumber }))),
  subnets: z.array(cidr()),
  source: text,
  bridge: maybeText,
});

const network = shapeOf<Network>({
  chain,
  addressing: readingOf(z.optional(addressing)),
  podCidrUse: z.enum(["always", "maybe", "never"]),
  absentSubnetFile: maybeText,
});

const leaseFile = shapeOf<LeaseFile>({
  path: text,
  text,
  writtenMs: z.number(),
  network: text,
  dir: maybeText,
  address: address(),
});

const cacheFile = shapeOf<CacheFile>({
  path: text,
  writtenMs: z.number(),
  damage: z.optional(z.enum(["empty", "corrupt"])),
  cached: z.optional(cachedAttachment),
  id: maybeText,
});

const pluginSearch = shapeOf<PluginSearch>({
  chain,
  searchPath: texts,
  absent: texts,
  damaged: z.optional(z.object({ path: text, why: text })),
});

const repair = shapeOf<RepairReadings>({
  ipMasq: z.record(text, z.enum(["iptables", "nftables"])),
  unforwarded: z.array(cidr()),
  laterRules: z.optional(ruleReading),
});

export const listeners = z.array(
  shapeOf<HostPort>({ protocol: text, hostPort: z.int(), hostIP: z.optional(address()) }),
);

export const savedSources = shapeOf<ReadingsOf<Sources>>({
  config: readingOf(config),
  networks: readingOf(z.array(network)),
  leaseFiles: readingOf(z.record(text, z.array(leaseFile))),
  resultFiles: readingOf(z.array(cacheFile)),
  plugins: readingOf(z.array(pluginSearch)),
  outdatedChains: readingOf(z.array(z.object({ runtime: runtimeStatus, network: text }))),
  tools: readingOf(z.object({ path: texts, installed: texts })),
  iptablesMode: readingOf(maybeText),
  watchedMode: readingOf(z.optional(z.enum(MODES))),
  nativeRules: readingOf(
    z.array(
      shapeOf<NativeRules>({
        family,
        hasPortRules: z.boolean(),
        rules: z.array(z.object({ chain: text, handle: z.int() })),
        chains: texts,
      }),
    ),
  ),
  modes: readingOf(z.array(shapeOf<NetworkMode>({ network: maybeText, mode: z.enum(MODES), because: text }))),
  repair: readingOf(repair),
  bareMasquerades: readingOf(z.array(z.object({ backend, family, position: z.int() }))),
  pinnedFlows: readingOf(z.array(forward())),
  conntrackTable: readingOf(z.optional(z.object({ count: z.number(), limit: z.number() }))),
  departed: readingOf(texts),
  sandboxNetworks: readingOf(z.record(text, readingOf(z.object({ onHostNetwork: z.boolean(), address: text })))),
  listeners: readingOf(listeners),
  portHolders: readingOf(
    z.array(shapeOf<PortHolder>({ id: text, pid: z.int(), ports: listeners, writtenMs: z.number() })),
  ),
});
