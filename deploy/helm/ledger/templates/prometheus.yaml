{{- if and .Values.podMonitor.enabled (not .Values.uninstall) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "ledger.metadata" . | nindent 2 }}
  labels:
    {{- merge (include "ledger.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "ledger.labels" . | nindent 6 }}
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
metadata:
  {{- include "ledger.metadata" . | nindent 2 }}
  labels:
    {{- merge (include "ledger.labels" . | fromYaml) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
