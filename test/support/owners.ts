import { CONFLIST } from "./node.ts";

/** As Kubespray leaves the bin directory, and MicroK8s the conf directory. */
export async function giveCniToOthers(node) {
  await node.must(["chown", "--no-dereference", "--recursive", "1234:5678", "/opt/cni/bin", "/etc/cni/net.d"]);
  await node.must(["chmod", "3770", "/etc/cni/net.d"]);
  await node.must(["chmod", "660", CONFLIST]);
}
