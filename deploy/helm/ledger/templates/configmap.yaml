# The pods watch this, and read their DaemonSet when it changes. It sets nothing itself.
apiVersion: v1
kind: ConfigMap
{{ include "ledger.metadata" (list . "ledger" .Release.Namespace) }}
data:
  purpose: {{ .Values.uninstall | ternary "uninstall" .Values.mode }}
