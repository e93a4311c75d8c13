import { eventually } from "./processes.ts";
import { suiteRoot } from "./suites.ts";

const ROOT = "/run/firewalld-root";
const BUS = "unix:path=/run/bus";

/** Starts the real firewalld with these lines in its firewalld.conf, and gives the node its `firewall-cmd`. */
export async function startFirewalld(node, settings = []) {
  const inside = ["env", `DBUS_SYSTEM_BUS_ADDRESS=${BUS}`, "chroot", ROOT];
  await node.must([
    "sh",
    "-ec",
    `mkdir -p ${ROOT} /var/lib/firewalld/upper /var/lib/firewalld/work
     mount -t overlay overlay -o lowerdir=$0,upperdir=/var/lib/firewalld/upper,workdir=/var/lib/firewalld/work ${ROOT}
     cd ${ROOT}; mkdir -p dev proc run tmp var/log; mount --bind /proc proc; mount --bind /dev dev
     cp /etc/passwd /etc/group etc/; printf '%s\\n' "$@" >etc/firewalld/firewalld.conf
     for name in iptables ip6tables; do for action in "" -restore; do ln -sf xtables-nft-multi usr/sbin/$name$action; done; done`,
    suiteRoot("trixie-firewalld"),
    ...settings,
  ]);
  await node
    .start([...inside, "dbus-daemon", "--session", `--address=${BUS}`, "--print-address"], { readsLines: true })
    .line();
  node.start([...inside, "firewalld", "--nofork", "--nopid"]);
  node.shim("firewall-cmd", `exec ${inside.join(" ")} firewall-cmd "$@"`);
  await eventually("firewalld runs", async () => (await node.run(["firewall-cmd", "--state"])).status === 0, 60);
}
