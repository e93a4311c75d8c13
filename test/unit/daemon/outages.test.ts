import { expect, test } from "vitest";
import { advanceOutages } from "../../../src/daemon/outages.ts";
import { describeDuration } from "../../../src/host/text.ts";

const at = (seconds, more) => ({ boot: "a", uptime: seconds, time: new Date(seconds * 1000).toISOString(), ...more });
const forwards = [{ protocol: "tcp", hostPort: 80 }];
const dead = (code, more) => ({ code, id: "web", message: `it is ${code}`, forwards, ...more });
const SHADOWED = { findings: [dead("shadowed")] };

/** Each round is its time, and what differs from a healthy node. */
function eventsOf(...rounds) {
  let last;
  return rounds.flatMap(([time, seen]) => {
    const now = typeof time === "number" ? at(time) : time;
    const healthy = { findings: [], foundAtFirst: [], unchecked: [], liveContainer: () => ({}), undoIdsOf: () => [] };
    const { open, events } = advanceOutages(last, { now, ...healthy, ...seen });
    last = JSON.parse(JSON.stringify({ checked: now, open }));
    return events;
  });
}
const lengthsOf = (...rounds) => eventsOf(...rounds).map(({ event, seconds }) => seconds ?? event);

test("an outage lasts from the first round that sees it to the first that does not, whatever its causes", () => {
  const events = eventsOf([10], [100, SHADOWED], [105, SHADOWED], [135, { findings: [dead("missing")] }], [172], [200]);
  expect(events).toMatchObject([
    { event: "outage-start", start: at(100).time, code: "shadowed", hostPorts: ["80/tcp"] },
    { event: "outage-end", seconds: 72, reason: expect.stringContaining("80/tcp ended after 1 min 12 s.") },
  ]);
});

test.for([
  ["a finding that passes at once", [[100, SHADOWED], [101, SHADOWED], [102]]],
  ["a harmless leak", [100, 110].map((time) => [time, { findings: [dead("stale")] }])],
  ["lost ipMasq rules", [100, 110].map((time) => [time, { findings: [dead("missing", { forwards: [] })] }])],
])("%s is no outage", ([, rounds]) => expect(eventsOf(...rounds)).toEqual([]));

test("a round that could not look ends no outage, unless it failed in the same way while it saw that outage", () => {
  const blind = { unchecked: ["cannot read iptables"] };
  expect(lengthsOf([100, SHADOWED], [105, SHADOWED], [110, blind], [150])).toEqual(["outage-start", 50]);
  expect(lengthsOf([100, SHADOWED], [105, { ...SHADOWED, ...blind }], [110, blind])).toEqual(["outage-start", 10]);
});

test("the length follows the boot clock, and the wall clock only across a reboot", () => {
  const begun = [
    [100, SHADOWED],
    [105, SHADOWED],
  ];
  expect(lengthsOf(...begun, [at(120, { time: at(5).time })])).toEqual(["outage-start", 20]);
  expect(lengthsOf(...begun, [at(400, { boot: "b", uptime: 30 })])).toEqual(["outage-start", 300]);
});

test("the end says when the pod stopped, and how to take the cure back", () => {
  const endWith = (seen) => eventsOf([100, SHADOWED], [105, SHADOWED], [110, seen])[1].reason;
  expect(endWith({ liveContainer: () => undefined })).toContain("when its pod stopped");
  expect(endWith({ undoIdsOf: () => ["abc"] })).toMatch(/ledger undo abc$/);
});

test("an outage that its first round cures lasted at most since the last round, or since its pod started", () => {
  const cured = { foundAtFirst: SHADOWED.findings };
  const young = { ...cured, liveContainer: () => ({ since: at(125) }) };
  expect([eventsOf([100], [130, cured])[1], eventsOf([100], [130, young])[1]]).toMatchObject([
    { seconds: 30, isUpperBound: true, reason: expect.stringContaining("at most 30 s") },
    { seconds: 5, isUpperBound: true },
  ]);
});

test.for([
  [0, "0 s"],
  [59.6, "1 min"],
  [3605, "1 h"],
  [90_061, "1 d 1 h"],
])("%s seconds are %s", ([seconds, text]) => expect(describeDuration(seconds)).toBe(text));
