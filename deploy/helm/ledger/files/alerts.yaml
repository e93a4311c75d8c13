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
      - alert: LedgerNotSweeping
        # The second half is for a watch that has died, and so reports no time at all.
        expr: |
          time() - ledger_last_good_sweep_timestamp_seconds > 600
          or (max_over_time(ledger_last_good_sweep_timestamp_seconds[1h]) and on (job, instance) up == 0)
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
