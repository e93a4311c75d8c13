// Snapshots of the nodes that the end-to-end tests diagnose, each beside what `doctor` found on the live node.

import { globSync, mkdirSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { gzipSync } from "node:zlib";
import { BINARIES, FIXTURES, ROOT, TOOLS } from "./paths.ts";

export const DIAGNOSES = join(FIXTURES, "diagnoses");
const MOST_GZIPPED_BYTES = 16_000;

/** The output of `doctor --json` without its sentences, which may be reworded. */
export function essenceOf({ findings, notes, unchecked }) {
  const subjectOf = ({ message, evidence, fix, commands, ...subject }) => subject;
  return { findings: findings.map(subjectOf), notes: notes.map(subjectOf), unchecked: unchecked.length };
}

/** Diagnoses with the same kinds of result share a name, so one of them is kept. */
function nameOf({ findings, notes, unchecked }) {
  const kinds = new Set([...findings, ...notes].map(({ code }) => code));
  return [...kinds, ...(unchecked > 0 ? ["unchecked"] : [])].sort().join("+") || "healthy";
}

/** The binary is built at the start of each run. */
const isFromThisRun = (path) => statSync(path).mtimeMs > statSync(BINARIES.bun).mtimeMs;

async function keepDiagnosis(node, flags, expected) {
  const name = nameOf(expected);
  if (globSync(`${DIAGNOSES}/*/${name}.json.gz`).some(isFromThisRun)) return;
  const { status, stdout } = await node.run([node.binary, "snapshot", ...flags]);
  const portable = stdout.replaceAll(node.dir, "/node").replaceAll(TOOLS, "/tools").replaceAll(ROOT, "/ledger");
  const snapshot = gzipSync(portable, { level: 9 });
  if (status !== 0 || snapshot.length > MOST_GZIPPED_BYTES) return;

  const file = node.path("diagnosis.json.gz");
  writeFileSync(file, snapshot);
  const replayed = essenceOf(JSON.parse((await node.ledger("doctor", "--json", "--snapshot", file)).stdout));
  // Some tests change their node while it is diagnosed.
  if (!isDeepStrictEqual(replayed, expected)) return console.warn(`not kept: ${name} replays as ${nameOf(replayed)}`);

  // By format, so that a new one replaces no snapshot of the old one.
  const path = join(DIAGNOSES, `v${JSON.parse(portable).ledgerSnapshot}`, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.json.gz`, snapshot);
  writeFileSync(`${path}.expected.json`, `${JSON.stringify(expected)}\n`);
}

/** From now on, `node.json("doctor")` and `node.findings()` leave a snapshot. */
export function keepDiagnosesOf(node) {
  const { json } = node;
  node.json = async (command, ...flags) => {
    const report = await json(command, ...flags);
    if (command === "doctor") await keepDiagnosis(node, flags, essenceOf(report));
    return report;
  };
}
