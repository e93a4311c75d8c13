// `npm run bench [-- VARIANT|SCENARIO ...]`: prints the tables of docs/design/performance.md.
import { cpus, release } from "node:os";
import { prepareTests } from "../support/prerequisites.ts";
import * as load from "./load.ts";
import * as ranges from "./ranges.ts";
import * as scenarios from "./scenarios.ts";
import { services } from "./services.ts";
import { watchCpu } from "./watch.ts";

prepareTests();

const VARIANTS = {
  nft: { binary: "bun", iptables: "nft" },
  legacy: { binary: "bun", iptables: "legacy" },
  pkg: { binary: "pkg", iptables: "nft" },
};

function chosenFrom(all) {
  const named = Object.entries(all).filter(([name]) => process.argv.includes(name));
  return named.length > 0 ? named : Object.entries(all);
}

const figure = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : value < 100 ? 1 : 0 });

console.log(`${cpus().length} x ${cpus()[0].model}, Linux ${release()}. Medians, in ms unless named.`);
for (const [, variant] of chosenFrom(VARIANTS)) {
  console.log(`\n### The ${variant.binary} binary, iptables-${variant.iptables}\n`);
  console.log("| Work | ledger | Compared with | | Ratio | Limit |\n|---|--:|---|--:|--:|---|");
  for (const [name, scenario] of chosenFrom({ ...scenarios, ...load, ...ranges, services, watchCpu })) {
    const rows = await scenario(variant).catch((error) => {
      console.log(`| ${name} could not be measured: ${error.message.trim()} |`);
      process.exitCode = 1;
      return [];
    });
    for (const [work, ours, baseline, theirs, limit] of rows) {
      const verdict = limit !== undefined ? `${limit}, ${ours / theirs <= limit ? "met" : "**missed**"}` : "";
      console.log(
        `| ${work} | ${figure(ours)} | ${baseline} | ${figure(theirs)} | ${(ours / theirs).toPrecision(3)} | ${verdict} |`,
      );
    }
  }
}
