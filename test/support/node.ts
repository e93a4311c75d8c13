// A throwaway node: its own network, mount and PID namespaces, with Debian's CNI plugins at the default paths.

import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { makeCgroups } from "./cgroups.ts";
import { BINARIES, PLUGINS, SUPPORT, SYSTEM_PATH, TOOLS_PATH } from "./paths.ts";
import { conflistWith, podActions } from "./pods.ts";
import { eventually, run, start, succeed } from "./processes.ts";
import { suiteRoot, suiteTools } from "./suites.ts";
import { connectClient } from "./traffic.ts";

export const CONFLIST = "/etc/cni/net.d/10-test.conflist";
export const DATA_DIR = "/var/lib/cni/ledger";

/**
 * `iptables`: "nft" or "legacy". `binary`: "bun" or "pkg". `installed: false` leaves ledger out of the conflist.
 * `containers` gives it cgroups, for a real runtime. `hostPids` keeps it in our PID namespace.
 * `suite` gives it another Debian suite's iptables and nft, and with "sid" also its plugins and its containerd.
 * The other options shape the conflist: see `conflistWith`.
 */
export async function startNode(options = {}) {
  const { iptables = "nft", binary = "bun", installed = true, containers = false, hostPids = false } = options;
  const dir = fs.mkdtempSync(join(tmpdir(), "ledger-node-"));
  const cgroups = containers ? makeCgroups(dir) : undefined;
  const { suite } = options;
  const env = { PATH: `/run/shims:${suite ? `${suiteTools(suite)}:` : ""}${TOOLS_PATH}:${SYSTEM_PATH}`, HOME: dir };
  const namespaces = [
    "--net",
    "--mount",
    "--uts",
    "--ipc",
    ...(hostPids ? [] : ["--pid"]),
    ...(containers ? ["--cgroup"] : []),
  ];
  // A command trusts a private PID namespace only if it sees a runtime's daemon there. Where the tests play the
  // runtime, the node's first process bears its name.
  const initName = containers || hostPids ? "init" : "containerd";
  const unshare = ["unshare", ...namespaces, "--fork", "--kill-child", "--mount-proc", "--propagation", "private"];
  const init = start(
    [...(cgroups?.atCreation ?? []), ...unshare, join(SUPPORT, "node-init.sh"), dir, iptables, initName],
    {
      env,
      readsLines: true,
    },
  );
  await init.line();
  cgroups?.settle();
  const pid = fs.readFileSync(`/proc/${init.child.pid}/task/${init.child.pid}/children`, "utf8").trim();
  const enter = [...(cgroups?.afterwards ?? []), "nsenter", "--target", pid, ...namespaces, "--"];
  const started = [];
  let client;

  const node = {
    dir,
    pid,
    suite,
    binary: BINARIES[binary],
    /** Where we find a file of the node's /run, /var/lib, /etc/cni or /opt/cni. */
    path: (inside) => join(dir, inside),
    read: (inside) => fs.readFileSync(node.path(inside), "utf8"),
    exists: (inside) => fs.existsSync(node.path(inside)),
    list: (inside) => (node.exists(inside) ? fs.readdirSync(node.path(inside)) : []),
    remove(inside) {
      // Node's recursive removal stops without an error if another process deletes one of the files first.
      do fs.rmSync(node.path(inside), { recursive: true });
      while (node.exists(inside));
    },
    write(inside, text, mode) {
      fs.mkdirSync(dirname(node.path(inside)), { recursive: true });
      fs.writeFileSync(node.path(inside), text, { mode });
    },
    providePlugins(binDir) {
      const from = suite === "sid" ? join(suiteRoot(suite), PLUGINS) : PLUGINS;
      fs.mkdirSync(node.path(binDir), { recursive: true });
      for (const plugin of fs.readdirSync(from)) fs.symlinkSync(join(from, plugin), node.path(join(binDir, plugin)));
    },
    setConflist(conflist) {
      node.conflist = conflist;
      node.write(`${CONFLIST}.new`, JSON.stringify(conflist, undefined, 2));
      fs.renameSync(node.path(`${CONFLIST}.new`), node.path(CONFLIST));
    },

    run: (command, more = {}) => run([...enter, ...command], { ...more, env: { ...env, ...more.env } }),
    must: (command, more) => succeed(node.run(command, more)),
    /** A process that runs until its stdin or the node is closed. */
    start(command, more = {}) {
      const running = start([...enter, ...command], { ...more, env: { ...env, ...more.env } });
      started.push(running);
      return running;
    },
    /** Signals the program itself, and not the nsenter that waits for it. */
    signal({ child }, signal) {
      const [inner] = fs.readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, "utf8").split(" ");
      if (inner) process.kill(Number(inner), signal);
      // nsenter stops itself when its child stops.
      if (signal === "SIGCONT") child.kill(signal);
      return Number(inner);
    },
    /** Puts a script ahead of a real program. In the script, `$real` is that program. */
    shim(program, body) {
      const real = SYSTEM_PATH.split(":")
        .map((each) => join(each, program))
        .find(fs.existsSync);
      node.write(`/run/shims/${program}`, `#!/bin/bash\nreal=${real}\n${body}\n`, 0o755);
      return () => node.remove(`/run/shims/${program}`);
    },
    /** Makes a program look as if it were not installed. */
    hide: (program) => node.must(["mount", "--bind", "/dev/null", program]),

    ledger: (...args) => node.run([node.binary, ...args]),
    json: async (...args) => JSON.parse((await node.ledger(...args, "--json")).stdout),
    /** Runs a command over and over. `stop` resolves with each run's result. */
    loop(...args) {
      const results = [];
      let running = true;
      const looping = (async () => {
        while (running) results.push(await node.ledger(...args));
      })();
      return {
        async stop() {
          running = false;
          await looping;
          return results;
        },
      };
    },
    findings: async (...args) => (await node.json("doctor", ...args)).findings.map(({ code }) => code),
    verdictOf: async ({ id }, ...args) =>
      (await node.json("list", ...args)).owners.find((owner) => owner.id === id)?.verdict,
    journal: () =>
      node
        .read(`${DATA_DIR}/journal.jsonl`)
        .trim()
        .split("\n")
        .map((line) => JSON.parse(line)),
    events: (kind) => node.journal().filter(({ event }) => event === kind),
    recordFiles: () =>
      node
        .list(`${DATA_DIR}/records`)
        .filter((name) => name.endsWith(".json"))
        .map((name) => `${DATA_DIR}/records/${name}`),
    hungSockets: () =>
      node
        .list(`${DATA_DIR}/sweeps`)
        .flatMap((name) => JSON.parse(node.read(`${DATA_DIR}/sweeps/${name}`)).socket ?? []),
    recordFileOf: ({ id }) => node.recordFiles().find((file) => node.read(file).includes(`"id":"${id}"`)),
    /** The rules of both families in the selected iptables mode. */
    async rules() {
      const saved = await Promise.all(
        ["iptables-save", "ip6tables-save"].map((save) => node.must([save, "-t", "nat"])),
      );
      return saved
        .join("")
        .split("\n")
        .filter((line) => /^(-A|:CNI)/.test(line))
        .join("\n");
    },

    answer: (...args) => (client ??= connectClient(node)).answer(...args),
    /** For a port that is expected to be dead, which can only be told by waiting. */
    isSilent: async (port, more) => (await node.answer(port, { timeout: 400, ...more })) === null,
    untilAnswers: (port, name) =>
      eventually(`${name} answers`, async () => (await node.answer(port, { timeout: 300 })) === name, 90),
    keepProbing: (expected) => (client ??= connectClient(node)).keepProbing(expected),

    async stop() {
      for (const { child } of [...started, init]) {
        child.kill("SIGCONT");
        child.stdin.end();
      }
      await Promise.all([...started, init].map(({ exited }) => exited));
      await cgroups?.remove();
      fs.rmSync(dir, { recursive: true, maxRetries: 5 });
    },
  };
  Object.assign(node, podActions(node));

  node.providePlugins("/opt/cni/bin");
  for (const program of suite === "sid" ? ["containerd", "containerd-shim-runc-v2", "ctr"] : [])
    fs.symlinkSync(join(suiteRoot(suite), "usr/bin", program), node.path(`/run/shims/${program}`));
  if (installed) fs.symlinkSync(node.binary, node.path("/opt/cni/bin/ledger"));
  node.setConflist(conflistWith(options));
  return node;
}
