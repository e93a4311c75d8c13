{{- if and .Values.podMonitor.enabled (not .Values.uninstall) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "ledger.metadata" (list . "ledger" .Release.Namespace .Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "ledger.selector" . | nindent 6 }}
  podMetricsEndpoints:
    # The pod declares no port, so its address is put together here, for each family.
    - path: /metrics
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", replacement: "$1:{{ .Values.port }}", targetLabel: __address__ }
        - { sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", replacement: "[$1]:{{ .Values.port }}", targetLabel: __address__ }
        - { sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance }
{{- end }}
{{- if and .Values.prometheusRule.enabled (not .Values.uninstall) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "ledger.metadata" (list . "ledger" .Release.Namespace .Values.prometheusRule.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
