// One real Nomad agent as server and client. All that would call out is off: cloud fingerprints, updates, Consul and Vault.

import { eventually } from "./processes.ts";

const CONFIG = `
  bind_addr = "127.0.0.1"
  data_dir = "/var/lib/nomad"
  disable_update_check = true
  advertise { http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }
  consul { auto_advertise = false, server_auto_join = false, client_auto_join = false }
  vault { enabled = false }
  server { enabled = true, bootstrap_expect = 1, min_heartbeat_ttl = "5m" }
  client {
    enabled = true, servers = ["127.0.0.1"], network_interface = "uplink"
    cpu_total_compute = 4000, gc_disk_usage_threshold = 99
    options = { "driver.allowlist" = "raw_exec", "fingerprint.denylist" = "env_aws,env_azure,env_digitalocean,env_gce,consul,vault" }
  }
  plugin "raw_exec" { config { enabled = true } }`;

export async function startNomad(node) {
  node.write("/run/nomad.hcl", CONFIG);
  node.start(["nomad", "agent", "-config=/run/nomad.hcl"], { env: { TMPDIR: "/run" } });
  const nomad = (...args) => node.must(["nomad", ...args], { env: { CHECKPOINT_DISABLE: "1" } });
  await eventually("its client is ready", async () => (await nomad("node", "status")).includes("ready"), 90);

  return {
    /** A job on Nomad's bridge network, whose one task answers with its name. */
    async run(name, hostPort) {
      const Networks = [{ Mode: "bridge", ReservedPorts: [{ Label: "http", Value: hostPort, To: 80 }] }];
      node.write(`/run/www/${name}/index.html`, name);
      const Config = { command: "/bin/busybox", args: ["httpd", "-f", "-h", `/run/www/${name}`] };
      const Job = {
        ID: name,
        TaskGroups: [{ Name: name, Networks, Tasks: [{ Name: "web", Driver: "raw_exec", Config }] }],
      };
      node.write(`/run/${name}.json`, JSON.stringify({ Job }));
      await nomad("job", "run", "-detach", "-json", `/run/${name}.json`);
      const status = async () => JSON.parse(await nomad("job", "allocs", "-json", name))[0];
      return (
        await eventually(
          `${name} runs`,
          async () => ((await status()).ClientStatus === "running" ? status() : undefined),
          60,
        )
      ).ID;
    },
    async stop(name, id) {
      await nomad("job", "stop", "-detach", name);
      await eventually("its network is gone", () => !node.exists(`/run/netns/${id}`), 60);
    },
  };
}
