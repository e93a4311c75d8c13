# By platform, the directories that the pod may write, and what else differs. What is not named is standard.
standard:
  conf: /etc/cni/net.d
  bin: /opt/cni/bin
  seLinuxType: spc_t
gke:
  bin: /home/kubernetes/bin
# These two reach their directories through a link, `current`, that moves at each upgrade. So its parent is mounted.
k3s:
  conf: /var/lib/rancher/k3s/agent/etc/cni/net.d
  bin: /var/lib/rancher/k3s/data
microk8s:
  conf: /var/snap/microk8s
  bin: /var/snap/microk8s
# Its SELinux policy has no spc_t. Its kubelet runs in a container without /opt and /var/lib/cni, so it cannot check them.
talos:
  seLinuxType: none
  kubeletSeesConfOnly: true
# Multus writes the only chain anew from a file that is no list, so there is no place for an entry.
openshift:
  conf: /etc/kubernetes/cni/net.d
  bin: /var/lib/cni/bin
  sweepOnly: true
  scc: privileged
