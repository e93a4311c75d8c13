// Reads dockerd's settings from its command line and its daemon.json. Its API does not tell them.

import { existsSync } from "node:fs";
import { parseArgs } from "node:util";
import * as z from "zod/mini";
import { readIfPresent } from "../../host/files.ts";
import { decode, nullableText } from "../../host/schema.ts";
import { readCommands } from "../../netns/processes.ts";
import type { Published } from "../published.ts";
import { RUN_DIR } from "./names.ts";

const FLAGS = { "config-file": { type: "string" }, "firewall-backend": { type: "string" } } as const;

const daemonJson = z.object({
  iptables: z.nullish(z.boolean()),
  "userland-proxy": z.nullish(z.boolean()),
  "firewall-backend": nullableText(),
});

export const isInstalled = (): boolean => [RUN_DIR, "/var/lib/docker"].some((path) => existsSync(path));

/** Where several daemons share the network namespace, a setting counts only if all of them have it. */
export function readSettings(): Pick<Published, "writesRules" | "hasProxy"> {
  const daemons = readCommands(["dockerd"]).map(({ args }) => settingsOf(args));
  return {
    writesRules: daemons.every(({ writesRules }) => writesRules),
    hasProxy: daemons.every(({ hasProxy }) => hasProxy),
  };
}

function settingsOf(args: string[]) {
  const { values } = parseArgs({ args, options: FLAGS, strict: false });
  const text = readIfPresent(String(values["config-file"] ?? "/etc/docker/daemon.json"));
  const settings = { ...decode(daemonJson, text?.trim() || "{}"), ...values };
  // These are the values that Go reads as false.
  const isOn = (value: unknown) => !/^(false|f|0)$/i.test(String(value));
  return {
    writesRules: isOn(settings.iptables) && settings["firewall-backend"] !== "nftables",
    hasProxy: isOn(settings["userland-proxy"]),
  };
}
