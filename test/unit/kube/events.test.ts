import { expect, test } from "vitest";
import { changeNotices, conditionOf, findingNotices } from "../../../src/daemon/exporters/notices.ts";
import { FINDINGS } from "../../../src/doctor/findings.ts";
import { Failure } from "../../../src/host/failure.ts";
import { eventRecorder, shortened } from "../../../src/kube/events.ts";

const MINUTE = 60_000;
const notice = (note) => ({ type: "Warning", action: "Diagnose", reason: "Test", note });

function recording(refuse = () => undefined) {
  const calls = [];
  const clock = { now: 0 };
  async function call(request) {
    calls.push({ ...request, at: clock.now });
    const status = refuse(request);
    if (status) throw new Failure(`http-${status}`, "refused");
    return {};
  }
  const recorder = eventRecorder({ call }, "node", () => clock.now);
  async function pass(minutes) {
    for (const end = clock.now + minutes * MINUTE; clock.now < end; clock.now += MINUTE / 2) await recorder.flush();
  }
  return { ...recorder, calls, pass };
}

test("a finding that lasts is one Event with a series, ever more slowly, and a new one when it comes back", async () => {
  const { hold, pass, calls } = recording();
  const states = new Map([["key", notice("dead")]]);
  hold(states);
  await pass(40);
  expect(calls.map(({ method, at, body }) => `${method} ${at / MINUTE} ${body.series?.count ?? 1}`).join()).toBe(
    "POST 0 1,PATCH 0.5 2,PATCH 1.5 3,PATCH 3.5 4,PATCH 7.5 5,PATCH 15.5 6,PATCH 25.5 7,PATCH 35.5 8",
  );
  hold(new Map());
  await pass(40);
  hold(states);
  await pass(0.5);
  expect([calls.length, calls[8].method, calls[8].body.metadata.name === calls[0].body.metadata.name]).toEqual([
    9,
    "POST",
    false,
  ]);
});

test("after a burst of 25 it sends one a minute, and repeats leave room for news", async () => {
  const flooded = recording();
  for (let index = 0; index < 500; index++) flooded.record(notice(`${index}`), new Date());
  await flooded.pass(10.5);
  expect([flooded.calls.length, flooded.calls[0].body.note]).toEqual([35, "400"]);

  const { hold, record, pass, calls } = recording();
  hold(new Map(Array.from({ length: 20 }, (_, index) => [`${index}`, notice("old")])));
  await pass(60);
  for (let index = 0; index < 9; index++) record(notice("news"), new Date());
  await pass(0.5);
  expect(calls.filter(({ body }) => body.note === "news")).toHaveLength(9);
});

test("a retry keeps the Event's name, one that has expired is made anew, and an invalid one holds up no other", async () => {
  const answers = [500, 409, 404, undefined, 422];
  const { hold, record, flush, pass, calls } = recording(() => answers.shift());
  hold(new Map([["key", notice("dead")]]));
  await expect(flush()).rejects.toThrow("refused");
  await pass(1);
  expect(calls.map(({ method }) => method).join()).toBe("POST,POST,PATCH,POST");
  expect(new Set(calls.flatMap(({ body }) => body.metadata?.name ?? [])).size).toBe(1);

  hold(new Map());
  for (const note of ["invalid", "next"]) record(notice(note), new Date());
  await expect(flush()).rejects.toThrow("refused");
  await flush();
  expect(calls.slice(4).map(({ body }) => body.note)).toEqual(["invalid", "next"]);
});

test("an Event that a Pod's namespace refuses holds up no other", async () => {
  const { record, flush, calls } = recording(({ path }) => (path.includes("/going/") ? 403 : undefined));
  record({ ...notice("pod"), pod: { name: "web", namespace: "going", uid: "1" } }, new Date());
  record(notice("node"), new Date());
  await expect(flush()).rejects.toThrow("refused");
  await flush();
  expect(calls.map(({ body }) => body.regarding.kind)).toEqual(["Pod", "Node"]);
});

test("a note fits the API's limit, and cannot drive a terminal", () => {
  for (const start of ["", "a", "ab", "abc"])
    expect(Buffer.byteLength(shortened(start + "😀".repeat(999)))).toBeLessThanOrEqual(1024);
  expect(shortened("\u001b[2J")).toBe("\\u001b[2J");
});

test("only a change that went through and stayed is announced, and many share an Event", () => {
  const forwards = [{ protocol: "tcp", hostPort: 80 }];
  const removal = (id, more) => ({
    event: "remove",
    trigger: "ADD",
    time: "",
    id,
    cause: "stale",
    reason: "gone",
    cuts: [{ rules: [] }],
    leases: [],
    evidence: [],
    forwards,
    ...more,
  });
  const notes = (entries) => changeNotices(entries).map(({ notice }) => notice.note);
  expect(
    notes([
      ...[
        removal("failed"),
        { event: "remove-failed", id: "failed" },
        removal("back"),
        { event: "put-back", id: "back" },
      ],
      ...[
        removal("routine", { routine: true }),
        removal("lease", { cuts: [] }),
        removal("held", { event: "would-remove" }),
      ],
      ...[removal("retried"), { event: "remove-failed", id: "retried" }, removal("retried")],
    ]),
  ).toEqual(["ADD removed the rules of retried for 80/tcp: gone. To take it back: ledger undo retried"]);
  expect(notes([..."abcde"].map((id) => removal(id))).slice(3)).toEqual([
    "ledger removed the rules of 2 more pods: d for 80/tcp; e for 80/tcp",
  ]);
  const reorder = (id) => ({ event: "reorder", trigger: "gc", id, forwards, moves: [], reason: "it yields" });
  expect(changeNotices([reorder("failed"), { event: "reorder-failed", id: "failed" }, reorder("made")])).toMatchObject([
    {
      notice: {
        reason: "RulesReordered",
        note: "gc reordered the rules of made for 80/tcp: it yields. To take it back: ledger undo made",
      },
    },
  ]);
});

test("each kind of finding has a reason of its own, and a few Events at most", () => {
  expect(new Set(Object.values(FINDINGS).map(({ reason }) => reason)).size).toBe(Object.keys(FINDINGS).length);
  const findings = [..."abcdef"].map((id) => ({
    code: "shadowed",
    id,
    message: "80/tcp is blocked",
    fix: "ledger gc",
  }));
  expect([...findingNotices(findings).values()].map(({ note }) => note.slice(0, 6))).toEqual([
    "a: 80/",
    "b: 80/",
    "c: 80/",
    "3 more",
  ]);
});

test("the condition is True for a dead port that lasts, and False only when all was checked", () => {
  const [dead, harmless] = ["blocked", "leaked-lease"].map((code) => [{ code, message: code }]);
  const conditions = [
    conditionOf(dead, dead, "doubt"),
    conditionOf(dead, []),
    conditionOf([], [], "doubt"),
    conditionOf(harmless, harmless),
  ];
  expect(conditions.map((condition) => condition?.status)).toEqual(["True", undefined, "Unknown", "False"]);
});
