{{- define "ledger.labels" -}}
app.kubernetes.io/name: ledger
{{- end }}

{{/* The names are fixed, since a second release would fight this one for each node's port and conflist. */}}
{{- define "ledger.metadata" -}}
name: ledger
namespace: {{ .Release.Namespace }}
{{- end }}

{{- define "ledger.subjects" -}}
subjects:
  - { kind: ServiceAccount, name: ledger, namespace: {{ .Release.Namespace | quote }} }
{{- end }}

{{- define "ledger.needsApi" -}}
{{ or .Values.events .Values.nodeCondition .Values.checkServices | default false }}
{{- end }}
