# report removes nothing, and says what it would. enforce removes the rules of dead pods.
# A Node's label cni-ledger/mode wins over this.
mode: report
# Bring back the missing rules of live pods. It acts only where the mode is enforce.
repair: true
# Also collect the leases and ipMasq rules of dead pods.
collectAll: false
# true takes ledger off each selected node, and keeps a pod there that is ready once that is done.
uninstall: false

image:
  repository: localhost/ledger
  # The chart's appVersion if empty.
  tag: ""
  # As sha256:…. It pins the image, whatever the tag leads to.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Where CNI lives: standard, kubeadm, kind, rke, rke2, k0s, k3s, k3s-without-flannel, microk8s, gke, talos,
# bottlerocket, flatcar or openshift.
platform: standard
# Each takes the place of the platform's directory, as binDir: /usr/lib/cni does for Debian's containerd.
confDir: ""
binDir: ""
# Put the entry in a libcni drop-in, which needs containerd 2.1, CRI-O 1.33 or thick Multus 4.2.1.
dropIn: false
# Install no entry, and only sweep. A dead pod's rule then goes within seconds, and not before its successor starts.
sweepOnly: false

# A node that these three no longer select is uninstalled. Fargate and virtual nodes are always left out.
nodeSelector: {}
affinity: {}
tolerations:
  - operator: Exists
# The size of a batch, and how long its pods must stay ready before the next. A switch to report waits for neither.
# Raise minReadySeconds in an upgrade of its own: pods younger than it count as unavailable, and are replaced all at once.
maxUnavailable: 10%
minReadySeconds: 10

# Events on the Node and on the blocked Pod, for each removal, repair, finding and outage.
events: true
# The condition HostPortProblem on each of ledger's own pods, and the report on its Node that ledger status reads.
# Both are left out before Kubernetes 1.30, which has no admission policy that could confine a pod to itself.
podCondition: true
# The same condition on the Node. Needs Kubernetes 1.30.
nodeCondition: false
# Compare kube-proxy's rules with the Services. It costs the API server about as much as kube-proxy does.
checkServices: false
# By default the API is reached at its cluster IP, and so through the very kube-proxy that may be broken.
apiServer:
  host: ""
  port: 443

# Between sweeps, besides those that a change on the node brings on.
interval: 30s
# For the probes and the metrics, without authentication. The address is the node's own if empty.
listenAddress: ""
port: 9659
# More flags for ledger watch, such as --grace-seconds=300.
extraArgs: []

# For the Prometheus operator. Its selectors may ask for labels.
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

podLabels: {}
podAnnotations: {}
priorityClassName: system-node-critical
resources:
  # The watch takes under 15m at rest, and under 50m while pods come and go. On a busy node a pod gets no more than it
  # requests, and at 50m a full round still ends in 6 s. The memory is for a node with 200,000 rules: what the watch
  # keeps is requested, and the limit has room for `ledger snapshot` in the pod. See docs/design/performance.md.
  requests: { cpu: 50m, memory: 96Mi }
  limits: { memory: 1Gi }
