# report removes nothing, and says what it would. enforce removes the rules of dead pods.
mode: report
# Bring back the missing rules of live pods. It acts only where the mode is enforce.
repair: true
# true takes ledger off each selected node. Deleting the release never does.
uninstall: false

image:
  repository: localhost/ledger
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Where CNI lives: standard, kubeadm, kind, rke, rke2, k0s, k3s, k3s-without-flannel, microk8s or gke.
platform: standard
# Each takes the place of the platform's directory, as binDir: /usr/lib/cni does for Debian's containerd.
confDir: ""
binDir: ""
# Put the entry in a libcni drop-in, which needs containerd 2.1 or CRI-O 1.33.
dropIn: false

# Choose a canary with this.
nodeSelector: {}
tolerations:
  - operator: Exists
# The size of a batch, and how long its pods must stay ready before the next.
maxUnavailable: 10%
minReadySeconds: 10

# Events on the Node, for each removal and each finding.
events: true
# The Node condition HostPortProblem, with an admission policy that confines each pod to its node. Needs Kubernetes 1.30.
nodeCondition: false
# Compare kube-proxy's rules with the Services. It costs the API server about as much as kube-proxy does.
checkServices: false
# By default the API is reached at its cluster IP, and so through the very kube-proxy that may be broken.
apiServer:
  host: ""
  port: 443

# Between sweeps, besides those that a change on the node brings on.
interval: 30s
# On the node's own address, for the probes and the metrics.
port: 9659

# For the Prometheus operator. Its selectors may ask for labels.
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

priorityClassName: system-node-critical
resources:
  requests: { cpu: 10m, memory: 96Mi }
  limits: { memory: 512Mi }
