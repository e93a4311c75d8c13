// An operator of a test cluster, who has helm and kubectl, and the faults that come to a node from within.

import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import manifest from "../../package.json";
import { useDirectory } from "./fixture.ts";
import { BINARIES, CHART, ROOT } from "./paths.ts";
import { eventually, succeed } from "./processes.ts";

export const IMAGE = `localhost/ledger:${manifest.version}`;
export const PLUGIN = "/opt/cni/bin/ledger";

/** The one line of a text that matches, to be run as it is printed. */
export function commandIn(text, pattern) {
  const lines = text.split("\n").filter((line) => /^ *(helm|kubectl|ledger) /.test(line) && pattern.test(line));
  if (lines.length !== 1) throw new Error(`${lines.length} commands match ${pattern}`);
  return lines[0].trim();
}
export const textOf = (page) => readFileSync(join(ROOT, "docs", page), "utf8");
export const runbookCommand = (pattern, page = "rollout.md") => commandIn(textOf(page), pattern);

export function operatorOf({ kubectl, helm, node, kubeconfig }) {
  const inSystem = (...args) => kubectl(["--namespace=kube-system", ...args]);
  const json = async (...args) => JSON.parse(await kubectl([...args, "--output=json"]));
  const release = (...args) => helm("--namespace=kube-system", ...args);
  const podsOf = async (selector, ...more) => (await json("get", "pods", "-A", "--selector", selector, ...more)).items;
  const ledgerPods = (...more) => podsOf("app.kubernetes.io/name=ledger", ...more);
  const home = useDirectory();
  const file = join(home, "ledger.yaml");
  symlinkSync(join(ROOT, "deploy"), join(home, "deploy"));
  for (const name of ["ledger", "kubectl-ledger"]) symlinkSync(BINARIES.bun, join(home, name));
  const shell = (line) => ["sh", "-c", `cd "$0" && PATH="$0:$PATH" && ${line}`, home];
  const tryToPaste = (line) => node.run(shell(line), { env: { KUBECONFIG: kubeconfig } });
  let values = {};
  function upgrade(changes, ...more) {
    values = { ...values, ...changes };
    writeFileSync(file, JSON.stringify(values));
    return release("upgrade", "--install", "ledger", CHART, "--values", file, ...more);
  }
  return {
    inSystem,
    json,
    release,
    podsOf,
    ledgerPods,
    upgrade,
    file,
    tryToPaste,
    /** As from a shell in a directory that has the values file and the project's `deploy`. */
    paste: (line) => succeed(tryToPaste(line)),
    /** The rows of `ledger status`, by the name of their node. */
    async status() {
      const { nodes } = JSON.parse((await tryToPaste("ledger status --json")).stdout);
      return Object.fromEntries(nodes.map((row) => [row.node, row]));
    },
    podOn: async ({ name }) => (await ledgerPods(`--field-selector=spec.nodeName=${name}`))[0].metadata.name,
    rollOut: (changes, ...more) => succeed(upgrade(changes, "--wait", ...more)),
    events: async (reason, kind = "Node") =>
      (
        await json(
          "get",
          "events",
          "-A",
          "--field-selector",
          `reportingComponent=ledger,reason=${reason},involvedObject.kind=${kind}`,
        )
      ).items,
    conditionOf: async ({ name }) =>
      (await json("get", "node", name)).status.conditions.find(({ type }) => type === "HostPortProblem"),
  };
}

/** Replaces the worker's ingress pod, while neither portmap nor ledger ever hears its DEL. Returns its name. */
export async function loseDel({ kubectl }, { podsOf }, worker) {
  const ingress = () => podsOf("app=ingress", `--field-selector=spec.nodeName=${worker.name}`);
  const { name } = (await ingress())[0].metadata;
  for (const type of ["portmap", "ledger"].filter((each) => worker.list("/opt/cni/bin").includes(each))) {
    const path = `/opt/cni/bin/${type}`;
    const real = `/opt/cni/${name}/${type}`;
    const script = `#!/bin/sh\ncase "$CNI_COMMAND $CNI_ARGS" in DEL*${name}*) cat >/dev/null ;; *) exec ${real} "$@" ;; esac\n`;
    worker.write(`/opt/cni/${name}/deaf`, script, 0o755);
    await worker.must(["ln", path, real]);
    await worker.must(["mv", `/opt/cni/${name}/deaf`, path]);
  }
  await kubectl(["delete", "pod", name]);
  await eventually("its successor runs", async () => (await ingress())[0].status.phase === "Running", 120);
  return name;
}
