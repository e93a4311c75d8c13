# Written by `npm run manifests` from deploy/helm/ledger. See docs/rollout.md.
groups:
  - name: ledger
    rules:
      - alert: HostPortShadowed
        expr: ledger_findings{code="shadowed"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A dead pod's rule blocks a live hostPort on {{ $labels.instance }}. Run: ledger doctor"
      - alert: HostPortRulesMissing
        expr: ledger_findings{code="missing"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A live pod's hostPort rules are gone on {{ $labels.instance }}. Run: ledger repair"
      - alert: HostPortDead
        expr: ledger_findings{code=~"intercepted|blocked|no-portmap|conntrack-full|conflict"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A live pod's hostPort is dead on {{ $labels.instance }} ({{ $labels.code }}). Run: ledger doctor"
      - alert: PodsCannotStart
        expr: ledger_findings{code=~"range-full|blocks-start|leaked-port-holder|tool-missing"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "New pods get no network on {{ $labels.instance }} ({{ $labels.code }}). Run: ledger doctor"
      - alert: PodsMayNotStart
        expr: ledger_findings{code=~"bad-config|bad-cache|incompatible-table"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A CNI file on {{ $labels.instance }} is not valid ({{ $labels.code }}). Run: ledger doctor"
      - alert: PodTrafficLost
        expr: ledger_findings{code=~"pinned-flow|takes-egress|bridge-nf-off|masquerades-all|duplicate-address|bypassed-cni|wrong-network|cidr-drift"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Some traffic does not reach its pod on {{ $labels.instance }} ({{ $labels.code }}). Run: ledger doctor"
      - alert: LedgerNotSweeping
        # Every node that should sweep, but for those that do. A node should if, in the order of the lines:
        # - it has just reported, or is a target of ledger's job; the three minutes bridge a pod that is replaced
        # - its target, in a job of any name, has gone down within the hour, or has been down since this fired
        # - kube-state-metrics knows of a pod that never got an address, and so is no target
        expr: |
          group by (instance) (
            last_over_time(ledger_last_good_sweep_timestamp_seconds[3m])
            or last_over_time(up{job=~"(.*/)?ledger"}[3m])
            or (up == 0 and on (job, instance) last_over_time(ledger_last_good_sweep_timestamp_seconds[1h]))
            or (up == 0 and on (instance) ALERTS{alertname="LedgerNotSweeping"})
            or label_replace(kube_pod_info{created_by_kind="DaemonSet", created_by_name="ledger", pod_ip=""}, "instance", "$1", "node", "(.+)")
          )
          unless on (instance) (time() - ledger_last_good_sweep_timestamp_seconds <= 600)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "ledger has not swept {{ $labels.instance }} lately. Run: ledger gc --dry-run"
      - alert: LedgerNotProtecting
        expr: ledger_in_chain == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "New pods on {{ $labels.instance }} start without ledger in their chain. Run: ledger doctor"
      - alert: ServiceRulesDrift
        expr: ledger_findings{code=~"service-drift|proxy-cidr-drift"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "kube-proxy's rules on {{ $labels.instance }} do not match the cluster. Run: ledger doctor"
      - alert: ServicesNotChecked
        expr: ledger_services_checked == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "ledger cannot check the Services on {{ $labels.instance }}. Run: ledger doctor"
