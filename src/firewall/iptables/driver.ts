import type { Family } from "../../cni/address.ts";
import { distinct } from "../../host/collections.ts";
import { type Exit, failureOf, outputOf, type Programs } from "../../host/programs.ts";
import type { Driver, ListScope } from "../rules.ts";
import { putBackCommands, removalCommands } from "./commands.ts";
import { type Listing, parseListing, targetOf } from "./listing.ts";
import { DNAT_CHAIN, kindOf, MASQ_CHAIN, SETMARK_CHAIN, SNAT_CHAIN } from "./shapes.ts";
import { jumpsTo, parseTable } from "./table.ts";
import { companionOf, hasLegacyNat, type Iptables } from "./tools.ts";

const ENTRY_CHAINS = ["PREROUTING", "OUTPUT"];
const HUGE_BATCH = 1000;
const NO_SUCH_CHAIN = /is incompatible|No chain\/target\/match|does not exist|line \d+ failed/;

export function iptablesDriver(programs: Programs, iptables: Iptables, family: Family): Driver {
  const restoreProgram = companionOf(programs, iptables, family, "restore");

  /** Without `--noflush`, iptables-restore would wipe the table. */
  function restore(commands: string[]): Promise<Exit> {
    const seconds = Math.min(20, Math.max(1, Math.floor(programs.deadline() / 2000)));
    const input = `*nat\n${commands.join("\n")}\nCOMMIT\n`;
    return programs.run(restoreProgram, ["--noflush", "--wait", String(seconds)], { input });
  }

  async function commit(commands: string[]): Promise<void> {
    const exit = await restore(commands);
    if (exit.status !== 0) throw failureOf(restoreProgram, exit);
  }

  /** One process lists many chains. It stops at a chain that it cannot list, so we go on behind that one. */
  async function list(chains: string[]): Promise<Listing> {
    const listing: Listing = new Map();
    for (let wanted = chains; wanted.length > 0; ) {
      const exit = await restore(wanted.map((chain) => `-S ${chain}`));
      for (const [chain, lines] of parseListing(exit.stdout)) listing.set(chain, lines);
      const stoppedAt = wanted.findIndex((chain) => !listing.has(chain));
      if (exit.status === 0 && stoppedAt === -1) break;
      if (exit.status !== 1 || stoppedAt === -1 || !NO_SUCH_CHAIN.test(exit.stderr))
        throw failureOf(restoreProgram, exit);
      wanted = wanted.slice(stoppedAt + 1);
    }
    return listing;
  }

  async function listReachable({ depth, fingerprint }: ListScope): Promise<Listing> {
    const own = fingerprint ? [`CNI-DN-${fingerprint}`] : [];
    const listing = await list([...ENTRY_CHAINS, ...(depth === "peek" ? [] : ["POSTROUTING"]), DNAT_CHAIN, ...own]);
    // iptables 1.8.9 calls an absent chain "incompatible" too. It is absent only if nothing jumps to it.
    const isAbsent = ENTRY_CHAINS.every((chain) => listing.has(chain) && !jumpsTo(listing, chain, DNAT_CHAIN));
    if (!listing.has(DNAT_CHAIN) && !isAbsent) throw new Error(`${restoreProgram} cannot list ${DNAT_CHAIN}`);
    if (depth === "peek") return listing;

    const followsMasquerade = depth !== "jumps";
    if (!followsMasquerade) listing.set("POSTROUTING", listing.get("POSTROUTING")?.filter(isNotMasquerade) ?? []);
    const isOurs = (chain: string) =>
      kindOf(chain) || chain === SNAT_CHAIN || (followsMasquerade && [MASQ_CHAIN, SETMARK_CHAIN].includes(chain));
    const tried = new Set(listing.keys());
    for (;;) {
      const targets = [...listing.values()].flat().flatMap((line) => targetOf(line) ?? []);
      const next = distinct(targets).filter((chain) => !tried.has(chain) && isOurs(chain));
      if (next.length === 0) return listing;
      for (const chain of next) tried.add(chain);
      for (const [chain, lines] of await list(next)) listing.set(chain, lines);
    }
  }

  async function listTable(scope: ListScope): Promise<Listing> {
    const output = await outputOf(programs, companionOf(programs, iptables, family, "save"), ["-t", "nat"]);
    // One native nftables rule makes iptables-save print a comment in place of the table, and succeed.
    return /^# Table .* is incompatible/m.test(output) ? listReachable(scope) : parseListing(output);
  }

  const isLoaded = () => iptables.mode !== "iptables-legacy" || hasLegacyNat(family);

  return {
    backend: iptables.mode,
    families: [family],
    program: iptables.program,
    async read(scope) {
      if (!isLoaded()) return [parseTable(iptables.mode, family, new Map())];
      return [parseTable(iptables.mode, family, await (scope.depth === "table" ? listTable : listReachable)(scope))];
    },
    remove(sets) {
      // iptables-nft fetches the chains of a batch in quadratic time, unless a listing has made it fetch them all.
      const isHuge = iptables.mode === "iptables-nft" && sets.length > HUGE_BATCH;
      return commit([...(isHuge ? ["-S"] : []), ...removalCommands(sets)]);
    },
    async putBack(sets) {
      const chains = sets.flatMap((set) => set.rules.flatMap((rule) => [rule.chain, targetOf(rule.text) ?? ""]));
      const ours = (chain: string) => kindOf(chain) || [DNAT_CHAIN, SNAT_CHAIN, "POSTROUTING"].includes(chain);
      const commands = putBackCommands(sets, await list(distinct(chains).filter(ours)));
      if (commands.length > 0) await commit(commands);
      return commands.length;
    },
  };
}

const isNotMasquerade = (line: string) => !kindOf(targetOf(line));
