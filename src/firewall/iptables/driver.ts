import type { Family } from "../../cni/address.ts";
import { OutOfTime } from "../../host/clock.ts";
import { distinct } from "../../host/collections.ts";
import { type Exit, failureOf, outputOf, type Programs } from "../../host/programs.ts";
import type { Driver, ListScope } from "../rules.ts";
import { putBackCommands, removalCommands } from "./commands.ts";
import { type Listing, listingReader, targetOf } from "./listing.ts";
import { DNAT_CHAIN, kindOf, MASQ_CHAIN, SETMARK_CHAIN, SNAT_CHAIN } from "./shapes.ts";
import { jumpsTo, parseTable } from "./table.ts";
import { companionOf, hasLegacyNat, type Iptables, isXtablesLocked } from "./tools.ts";

const ENTRY_CHAINS = ["PREROUTING", "OUTPUT"];
const HUGE_BATCH = 1000;
const NO_SUCH_CHAIN = /is incompatible|No chain\/target\/match|does not exist|line \d+ failed/;

export function iptablesDriver(programs: Programs, iptables: Iptables, family: Family): Driver {
  const restoreProgram = companionOf(programs, iptables, family, "restore");

  /** Without `--noflush`, iptables-restore would wipe the table. */
  async function restore(commands: string[], onOutput: (text: string) => void): Promise<Exit> {
    // Longer than our own deadline, which thus decides how long the xtables lock is waited for.
    const seconds = Math.ceil(programs.deadline() / 1000) + 1;
    const input = `*nat\n${commands.join("\n")}\nCOMMIT\n`;
    try {
      return await programs.run(restoreProgram, ["--noflush", "--wait", String(seconds)], { input, onOutput });
    } catch (error) {
      const isLocked = error instanceof OutOfTime && iptables.mode === "iptables-legacy" && (await isXtablesLocked());
      throw isLocked ? new OutOfTime(`${error.message}, and the xtables lock is held`) : error;
    }
  }

  async function commit(commands: string[]): Promise<void> {
    const exit = await restore(commands, () => undefined);
    if (exit.status !== 0) throw failureOf(restoreProgram, exit);
  }

  /** One process lists many chains. It stops at a chain that it cannot list, so we go on behind that one. */
  async function list(chains: string[]): Promise<Listing> {
    const listing: Listing = new Map();
    for (let wanted = chains; wanted.length > 0; ) {
      const reader = listingReader();
      const exit = await restore(
        wanted.map((chain) => `-S ${chain}`),
        reader.read,
      );
      for (const [chain, lines] of reader.end().listing) listing.set(chain, lines);
      const stoppedAt = wanted.findIndex((chain) => !listing.has(chain));
      if (exit.status === 0 && stoppedAt === -1) break;
      if (exit.status !== 1 || stoppedAt === -1 || !NO_SUCH_CHAIN.test(exit.stderr))
        throw failureOf(restoreProgram, exit);
      wanted = wanted.slice(stoppedAt + 1);
    }
    return listing;
  }

  async function save() {
    const reader = listingReader();
    await outputOf(programs, companionOf(programs, iptables, family, "save"), ["-t", "nat"], { onOutput: reader.read });
    return reader.end();
  }

  /** Each absent chain in a listing costs another process, unless it is the last. So of several we ask first. */
  async function worthListing(chains: string[]): Promise<string[]> {
    if (chains.length < 2) return chains;
    if (iptables.mode === "iptables-nft")
      return (await import("../nf-tables.ts")).chainsAmong({ family, name: "nat" }, chains);
    const { listing } = await save();
    return chains.filter((chain) => listing.has(chain));
  }

  async function listReachable({ depth, fingerprints = [] }: ListScope): Promise<Listing> {
    const own = await worthListing(fingerprints.map((fingerprint) => `CNI-DN-${fingerprint}`));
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
    // ip6tables-save 1.8.2 fails where the table does not exist.
    if (
      family === "ipv6" &&
      iptables.mode === "iptables-nft" &&
      !(await import("../nf-tables.ts")).hasTable({ family, name: "nat" })
    )
      return new Map();
    const { listing, isIncompatible } = await save();
    return isIncompatible ? listReachable(scope) : listing;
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
