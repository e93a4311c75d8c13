// Lists kube-proxy's rules wherever the kernel has any, since a packet meets those of an earlier mode too.

import { FAMILIES, type Family } from "../../cni/address.ts";
import { outputOf, type Programs } from "../../host/programs.ts";
import { nftFamilyOf } from "../../netfilter/chains.ts";
import { awaitCpuToCopy } from "../../netfilter/iptables/legacy-table.ts";
import { companionOf, hasLegacyNat, type IptablesMode, iptablesIn } from "../../netfilter/iptables/tools.ts";
import { chainsAmong, hasTable, ifNftablesAnswers } from "../../netfilter/nf-tables.ts";
import { iptablesReader } from "./iptables.ts";
import { nftablesReader } from "./nftables.ts";
import type { ProxyRules } from "./rules.ts";

interface Reader {
  take(line: string): void;
  end(): ProxyRules | undefined;
}

async function stream(programs: Programs, program: string, args: string[], reader: Reader) {
  let unfinished = "";
  const onOutput = (text: string) => {
    const lines = (unfinished + text).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) reader.take(line);
  };
  await outputOf(programs, program, args, { onOutput });
  return reader.end();
}

async function readIptables(programs: Programs, mode: IptablesMode, family: Family) {
  const iptables = await iptablesIn(programs, mode);
  if (!iptables) throw new Error(`${mode} has a nat table, and is not installed`);
  if (mode === "iptables-legacy") await awaitCpuToCopy(family, "nat", programs.deadline);
  return stream(programs, companionOf(programs, iptables, family, "save"), ["-t", "nat"], iptablesReader(mode, family));
}

/** Throws if any table cannot be read. */
export async function readProxyRules(programs: Programs): Promise<ProxyRules[]> {
  const tables = [];
  for (const family of FAMILIES) {
    const native = { family, name: "kube-proxy" };
    if (ifNftablesAnswers(() => hasTable(native)))
      tables.push(
        await stream(programs, "nft", ["list", "table", nftFamilyOf(family), native.name], nftablesReader(family)),
      );
    if (ifNftablesAnswers(() => chainsAmong({ family, name: "nat" }, ["KUBE-SERVICES"]))?.length)
      tables.push(await readIptables(programs, "iptables-nft", family));
    if (hasLegacyNat(family)) tables.push(await readIptables(programs, "iptables-legacy", family));
  }
  return tables.filter((table) => table !== undefined);
}
