import { describe, expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { absentPods, litter } from "../support/litter.ts";
import { DATA_DIR } from "../support/node.ts";
import { chainOf, conflistWith, stray, within } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";
import { LONG, reportFigures, SEED, seeded, sized } from "../support/sizes.ts";

async function servingNode(options) {
  const node = await useNode(options);
  return { node, web: await node.startPod("web", { ports: [80] }) };
}

/** The next sweep converges, the live pod is whole, every record is readable, and no child is left behind. */
async function expectToRecover(node, web) {
  expect(await node.ledger("gc", "--all")).toMatchObject({ status: 0 });
  expect([new Set((await node.rules()).match(/CNI-DN-\w+/g)), await node.answer(80)]).toEqual([
    new Set([chainOf(web)]),
    "web",
  ]);
  for (const file of node.recordFiles()) expect(JSON.parse(node.read(file)).version).toBe(1);
  await eventually(
    "no child is left",
    async () => !/tables|sleep|ledger$/m.test(await node.must(["ps", "-eo", "comm"])),
  );
}

async function journalled(node, event) {
  const { stdout } = await node.ledger("log", "--json");
  return new Set(
    stdout
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line))
      .flatMap((entry) => (entry.event === event ? entry.id : [])),
  );
}

test("SIGKILL at random moments loses no record and no journal entry", LONG, async () => {
  const { node, web } = await servingNode();
  const wanted = sized(25, 500);
  const everyone = [];
  // The span over which kills are spread adjusts until one call in five survives, so they reach a call's very end.
  let span = 200;
  let kills = 0;
  for (let round = 0; kills < wanted; round++) {
    const [moment, choice] = seeded(SEED + round, 2);
    const dead = absentPods(2).map((pod) => ({ ...pod, ports: [80] }));
    await litter(node, dead);
    everyone.push(...dead);
    const { command, ...call } =
      choice % 2 ? node.callFor("ADD", web, "ledger") : node.callFor("DEL", stray(), "ledger");
    const seconds = ((1 + ((moment % 1000) / 1000) * span) / 1000).toFixed(3);
    const victim = choice % 3 === 0 ? [[node.binary, "gc"]] : [command, call];
    const { status } = await node.run(["timeout", "--foreground", "--signal=KILL", seconds, ...victim[0]], victim[1]);
    if (status !== 0) kills++;
    span *= status === 0 ? 0.92 : 1.02;
    expect([0, 124, 137]).toContain(status);
    expect(await node.answer(80)).toBe("web");
  }
  await expectToRecover(node, web);
  expect(await journalled(node, "remove")).toEqual(new Set(everyone.map(({ id }) => id)));
  expect(node.list(`${DATA_DIR}/corrupt`)).toEqual([]);
  reportFigures(`${kills} kills in ${everyone.length / 2} runs`);
});

describe("an ID comes back while a sweep is about to remove its rules", () => {
  /** Starts a gc and holds it just before its write. */
  async function racing(afterWrite = "") {
    const node = await useNode();
    const old = await node.deadPod("old", { ports: [80] });
    await node.must(["mkfifo", "/run/go"]);
    const gate = `touch /run/paused; read -r _ </run/go; $real "$@" <<<"$input"; status=$?; ${afterWrite} exit $status`;
    const unshim = node.shim(
      "iptables-restore",
      `input=$(cat); [[ $input != *-X* ]] || { ${gate}; }; $real "$@" <<<"$input"`,
    );
    const sweeping = node.ledger("gc");
    await eventually("gc is about to write", () => node.exists("/run/paused"));
    node.remove(node.leaseOf(old));
    const resume = async () => {
      await node.must(["tee", "/run/go"], { input: "\n" });
      const result = await sweeping;
      unshim();
      return result;
    };
    return {
      node,
      old,
      resume,
      comeBack: (more) => node.startPod("again", { id: old.id, ip: old.address, ports: [80], ...more }),
    };
  }

  test("the recheck puts them back", async () => {
    const { node, resume, comeBack } = await racing();
    await comeBack({ recorded: false });
    expect((await resume()).stdout).toContain("Put back the rules");
    expect(await node.answer(80)).toBe("again");
  });

  test("the next sweep does, if that one was killed", async () => {
    const { node, resume, comeBack } = await racing("kill -9 $PPID;");
    await comeBack();
    await resume();
    expect(await node.isSilent(80)).toBe(true);
    await node.cni("DEL", stray(), { only: ["ledger"] });
    expect(await node.answer(80)).toBe("again");
  });

  test("and so does its own ADD", async () => {
    const { node, resume, comeBack } = await racing("kill -9 $PPID;");
    const again = await comeBack({ recorded: false });
    await resume();
    node.remove(`${DATA_DIR}/pending`);
    expect(await node.isSilent(80)).toBe(true);
    await node.cni("ADD", again, { only: ["ledger"] });
    expect(await node.answer(80)).toBe("again");
  });

  test("with new rules, the batch fails and harms nothing", async () => {
    const { node, old, resume, comeBack } = await racing();
    const again = await comeBack({ ip: "10.42.0.9", recorded: false });
    await resume();
    expect(await journalled(node, "remove-failed")).toEqual(new Set([old.id]));
    await node.cni("ADD", again, { only: ["ledger"] });
    expect(await node.answer(80)).toBe("again");
  });
});

test("a stopped lock holder blocks no call, and removes nothing more once it has lost its lease", async () => {
  const { node, web } = await servingNode();
  await node.deadPod("old", { ports: [81] });
  const other = await node.deadPod("other", { ports: [82] });
  const unshim = node.shim("iptables-save", 'kill -STOP $PPID; touch /run/stopped; exec $real "$@"');
  const holder = node.start([node.binary, "gc"]);
  await eventually("the holder has stopped", () => node.exists("/run/stopped"));
  unshim();

  const successor = await node.startPod("new", { ports: ["81:80"] });
  expect(await node.answer(81)).toBe("new");
  const reporting = { only: ["ledger"], conflist: conflistWith({ ledger: { mode: "report" } }) };
  await eventually("its lease has been taken over", async () => (await node.cni("DEL", stray(), reporting)) === "");
  node.signal(holder, "SIGCONT");
  expect(await holder.exited).toMatchObject({ status: 1, stderr: expect.stringContaining("took over the lock") });
  expect([await node.answer(81), await node.hasRules(other)]).toEqual(["new", true]);
  await node.cni("DEL", successor);
  await expectToRecover(node, web);
});

test.each([
  ["full", (node) => node.run(["dd", "if=/dev/zero", `of=${DATA_DIR}/filler`])],
  ["read-only", (node) => node.must(["mount", "-o", "remount,ro", DATA_DIR])],
])("on a %s disk pods start and stop, ports heal, and the journal goes to stderr", async (_, fault) => {
  const { node, web } = await servingNode();
  await node.must(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", DATA_DIR]);
  await fault(node);
  const old = await node.deadPod("old", { ports: [81] });
  const successor = await node.startPod("new", { ports: ["81:80"] });
  expect(await node.answer(81)).toBe("new");
  expect(successor.complaints).toMatch(new RegExp(`"event":"remove".*${old.id}.*--to-destination ${old.address}`));
  await node.cni("DEL", successor, { mappings: [] });
  expect(await node.hasRules(successor)).toBe(false);
  await node.must(["umount", DATA_DIR]);
  await expectToRecover(node, web);
});

test("a data directory that is a file fails no pod", async () => {
  const node = await useNode();
  node.write(DATA_DIR, "");
  await node.deadPod("old", { ports: [80] });
  expect((await node.startPod("new", { ports: [80] })).complaints).toContain("cannot write the record");
  expect(await node.answer(80)).toBe("new");
});

test("a record that is cut short anywhere is set aside, and what is set aside stays bounded", async () => {
  const { node, web } = await servingNode();
  const file = node.recordFileOf(web);
  const text = node.read(node.recordFileOf(web));
  for (let length = 0; length < text.length - 1; length += 13)
    node.write(file.replace(/-\w+\.json$/, `-${length}.json`), text.slice(0, length));
  node.write(file, text.slice(0, 100));
  node.write(`${DATA_DIR}/journal.jsonl`, node.read(`${DATA_DIR}/journal.jsonl`).slice(0, 100));

  expect(await node.cni("DEL", stray(), { only: ["ledger"] })).toContain("was set aside");
  expect([node.recordFiles(), node.list(`${DATA_DIR}/corrupt`).length, (await journalled(node, "del")).size]).toEqual([
    [],
    32,
    1,
  ]);
  await expectToRecover(node, web);
});

// deadline.test.ts and follow-up.test.ts also run the pkg binary with an iptables that hangs or fails.
const BINARIES = sized(["bun"], ["bun", "pkg"]);

describe.each(BINARIES)("the %s binary's calls succeed, and say why they could do nothing, when", (binary) => {
  const shimming = (program, body) => (node) => node.shim(program, body);
  test.each([
    ["iptables fails", shimming("iptables-restore", "echo 'out of memory' >&2; exit 4"), "out of memory"],
    ["iptables prints nothing and succeeds", shimming("iptables-restore", "exit 0"), "exited with 0"],
    ["iptables hangs", shimming("iptables-restore", "sleep 600"), "timed out"],
    [
      "iptables hangs when it writes",
      shimming("iptables-restore", 'input=$(cat); [[ $input != *-X* ]] || sleep 600; $real "$@" <<<"$input"'),
      "timed out",
    ],
    [
      "the xtables lock is held",
      async (node) => {
        const holder = node.start(["flock", "/run/xtables.lock", "sh", "-c", "echo locked; exec cat"], {
          readsLines: true,
        });
        await holder.line();
        return () => holder.child.stdin.end();
      },
      "xtables lock",
    ],
  ])("%s", async (when, fault, complaint) => {
    const { node, web } = await servingNode({ binary, iptables: "legacy" });
    const old = await node.deadPod("old", { ports: [81] });
    const successor = await node.startPod("new", { ports: [81], recorded: false, idle: true });
    const mend = await fault(node);
    for (const verb of ["ADD", "DEL"]) {
      const began = performance.now();
      expect(await node.cni(verb, successor, { only: ["ledger"], ...within(sized(2, 5)) })).toContain(complaint);
      reportFigures(`${binary} ${verb} when ${when}: ${Math.round(performance.now() - began)} ms`);
    }
    expect(await node.hasRules(old)).toBe(true);
    mend();
    await node.kill(successor);
    await expectToRecover(node, web);
  });
});
