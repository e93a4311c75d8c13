import { expect, test } from "vitest";
import { msUntilPatienceEnds } from "../../../src/daemon/calm.ts";

const NOW = "2026-03-02T09:00:00.000Z";
const ago = (seconds) => Date.parse(NOW) - seconds * 1000;
const file = (seconds, bytes = 64) => ({ changedMs: ago(seconds), bytes });

test.for([
  ["a new file", { files: [file(4), file(1)] }, 6],
  ["a live pod's lease", { files: [file(20)] }, Number.POSITIVE_INFINITY],
  ["an empty lease", { files: [file(20, 0), file(500, 0)] }, 100],
  ["a dead pod's lease", { files: [file(20)], verdict: "stale" }, 100],
  ["nerdctl's new hold on a port", { portHolders: [{ writtenMs: ago(3) }] }, 7],
  ["a sandbox without a record", { sandboxes: [{ id: "unknown", createdMs: ago(30) }] }, 90],
  ["one with a record", { sandboxes: [{ id: "recorded", createdMs: ago(30) }] }, Number.POSITIVE_INFINITY],
])("a calm ends when the checks lose patience with %s", ([, node, seconds]) => {
  const { files = [], portHolders = [], sandboxes = [], verdict = "live" } = node;
  const facts = {
    now: { time: NOW },
    evidence: { graceSeconds: 120 },
    listings: [{ sandboxes }],
    recordsOf: (id) => (id === "recorded" ? [{ id }] : []),
  };
  expect(msUntilPatienceEnds({ files, portHolders }, { facts, judgements: [{ verdict }] })).toBe(seconds * 1000);
});
