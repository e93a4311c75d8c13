// The chains that kube-router 2.5 writes for a pod with one ingress NetworkPolicy.

const PASSED = "0x10000/0x10000";

/** The policy admits the members of the set KUBE-SRC-A, which has the given type. */
export async function applyPolicy(node, pod, members, type = "hash:ip") {
  const sets = [`create KUBE-SRC-A ${type} timeout 0`, ...members.map((member) => `add KUBE-SRC-A ${member}`)];
  await node.must(["ipset", "restore"], { input: `${sets.join("\n")}\n` });
  const rules = `*filter
:KUBE-POD-FW-A -
:KUBE-NWPLCY-A -
:KUBE-NWPLCY-DEFAULT -
-A FORWARD -d ${pod.address} -j KUBE-POD-FW-A
-A FORWARD -s ${pod.address} -j KUBE-POD-FW-A
-A KUBE-POD-FW-A -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A KUBE-POD-FW-A -s ${pod.address} -j KUBE-NWPLCY-DEFAULT
-A KUBE-POD-FW-A -d ${pod.address} -m comment --comment "run through nw policy same-namespace" -j KUBE-NWPLCY-A
-A KUBE-POD-FW-A -m mark ! --mark ${PASSED} -j REJECT
-A KUBE-NWPLCY-DEFAULT -j MARK --set-xmark ${PASSED}
-A KUBE-NWPLCY-A -m set --match-set KUBE-SRC-A src -j MARK --set-xmark ${PASSED}
COMMIT
`;
  await node.must(["iptables-restore", "--noflush"], { input: rules });
}

/** What a second policy with an ipBlock adds. */
export const admit = (node, subnet) =>
  node.must(["iptables", "-A", "KUBE-NWPLCY-A", "-s", subnet, "-j", "MARK", "--set-xmark", PASSED]);
