// A conflist may hold a token or a password under any key, so a snapshot keeps only the values that the checks read.

import * as z from "zod/mini";
import { type Conflist, type PluginEntry, pluginEntry } from "../../cni/conflist.ts";
import { delegatesOf, isMultus } from "../../cni/multus.ts";
import { DEFAULT_SETTINGS } from "../../config/settings.ts";
import { maybeFlag, maybeText, shapeOf, text } from "./codecs.ts";

const switches = z.record(text, z.unknown());

function withoutSecrets(entry: PluginEntry): PluginEntry {
  const { type } = entry;
  const capabilities = Object.entries(switches.safeParse(entry.capabilities).data ?? {});
  const kept: PluginEntry = {
    type,
    capabilities: Object.fromEntries(capabilities.map(([name, is]) => [name, is === true])),
  };
  if (type === "portmap" && entry.backend === "nftables") kept.backend = entry.backend;
  if (isMultus(entry))
    kept.delegates = delegatesOf({ plugins: [entry], isList: true }).map(({ conflist }) =>
      z.encode(savedConflist, conflist),
    );
  // A key of ours that is misspelt is a finding, for which its name is enough.
  const own = Object.entries(type === "ledger" ? entry : {}).map(([key, value]) => [
    key,
    Object.hasOwn(DEFAULT_SETTINGS, key) ? value : null,
  ]);
  return { ...Object.fromEntries(own), ...kept };
}

export const savedEntry = z.codec(pluginEntry, pluginEntry, { decode: (entry) => entry, encode: withoutSecrets });

export const conflistShape = {
  name: text,
  cniVersion: maybeText,
  plugins: z.array(savedEntry),
  isList: z.boolean(),
  loadOnlyInlinedPlugins: maybeFlag,
};

export const savedConflist = shapeOf<Conflist>(conflistShape);
