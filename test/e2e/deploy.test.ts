import { copyFileSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { FINDINGS } from "../../src/doctor/findings.ts";
import { useNode } from "../support/fixture.ts";
import { CONFLIST } from "../support/node.ts";
import { giveCniToOthers } from "../support/owners.ts";
import { FIXTURES, ROOT } from "../support/paths.ts";

const DEPLOY = join(ROOT, "deploy");

test("the systemd units pass systemd-analyze, and the service's command works with its capabilities among others' files", async () => {
  const node = await useNode({ iptables: "legacy", installed: false });
  node.write("/run/local-bin/.keep", "");
  copyFileSync(node.binary, node.path("/run/local-bin/ledger"));
  await node.must(["mount", "--bind", "/run/local-bin", "/usr/local/bin"]);
  const units = ["ledger.service", "ledger.timer"].map((unit) => join(DEPLOY, "systemd", unit));
  expect(await node.run(["systemd-analyze", "verify", ...units])).toMatchObject({
    status: 0,
    stderr: expect.not.stringContaining("ledger"),
  });

  const setting = (key) => new RegExp(`^${key}=(.*)$`, "m").exec(readFileSync(units[0], "utf8"))[1].split(" ");
  const capabilities = setting("CapabilityBoundingSet").map((name) => `+${name.slice(4).toLowerCase()}`);
  const dead = await node.deadPod("dead", { ports: [80] });
  await giveCniToOthers(node);
  await node.must(["setpriv", "--no-new-privs", `--bounding-set=-all,${capabilities}`, ...setting("ExecStart")]);
  expect([await node.hasRules(dead), node.read(CONFLIST), statSync(node.path(CONFLIST))]).toMatchObject([
    false,
    expect.stringContaining('"ledger"'),
    { uid: 1234, gid: 5678 },
  ]);
});

test("the alert rules pass promtool, and fire when they should", async () => {
  const node = await useNode();
  expect(await node.must(["promtool", "check", "rules", join(DEPLOY, "alerts.yaml")])).toContain("SUCCESS");
  expect(await node.must(["promtool", "test", "rules", join(FIXTURES, "alerts.test.yaml")])).toContain("SUCCESS");
});

test("each finding raises the alert of its kind and no other, and every dead port raises one", async () => {
  const node = await useNode();
  expect(Object.values(FINDINGS).filter(({ isDeadPort, alert }) => isDeadPort && !alert)).toEqual([]);
  const tests = Object.entries(FINDINGS).map(([code, { alert }]) => ({
    name: code,
    interval: "1m",
    input_series: [{ series: `ledger_findings{code="${code}",instance="n1"}`, values: "1x10" }],
    promql_expr_test: [
      {
        expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
        eval_time: "6m",
        exp_samples: alert ? [{ labels: `{alertname="${alert}"}`, value: 1 }] : [],
      },
    ],
  }));
  node.write("/run/codes.yaml", JSON.stringify({ rule_files: [join(DEPLOY, "alerts.yaml")], tests }));
  expect(await node.must(["promtool", "test", "rules", "/run/codes.yaml"])).toContain("SUCCESS");
});
