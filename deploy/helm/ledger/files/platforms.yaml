# By platform, the directories that the pod may write. Those that are not named have the standard ones.
standard:
  conf: /etc/cni/net.d
  bin: /opt/cni/bin
gke:
  bin: /home/kubernetes/bin
# These two reach their directories through a link, `current`, that moves at each upgrade. So its parent is mounted.
k3s:
  conf: /var/lib/rancher/k3s/agent/etc/cni/net.d
  bin: /var/lib/rancher/k3s/data
microk8s:
  conf: /var/snap/microk8s
  bin: /var/snap/microk8s
