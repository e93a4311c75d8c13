{{- range .Values.extraArgs }}
{{- if regexMatch "^--(mode|listen|daemon-set|node-report)(=|$)" . }}
{{- fail (printf "extraArgs cannot have %s, which the chart sets from its other values" .) }}
{{- end }}
{{- end }}
{{- if and (or .Values.sweepOnly (include "ledger.platform" . | fromYaml).sweepOnly) .Values.dropIn }}
{{- fail "dropIn says where the entry goes, and with sweepOnly there is none" }}
{{- end }}
{{- if and .Values.podMonitor.enabled (regexMatch "^(127\\.|::1$)" (.Values.listenAddress | default "")) }}
{{- fail "Prometheus cannot reach a listenAddress on loopback; leave it empty, or switch podMonitor off" }}
{{- end }}
{{- /* `helm upgrade --set mode=enforce` forgets every other value, and a node's first pod waits for no batch. */}}
{{- with and (eq .Values.mode "enforce") (not .Values.uninstall) (lookup "apps/v1" "DaemonSet" .Release.Namespace "ledger") }}
{{- $pod := .spec.template.spec }}
{{- $plain := (include "ledger.onRealNodes" dict | fromYaml).nodeAffinity }}
{{- $isNarrowed := dig "affinity" "nodeAffinity" $plain $pod | deepEqual $plain | not }}
{{- $dropped := and $isNarrowed (empty $.Values.affinity) | ternary (list "the affinity") list }}
{{- range $label, $_ := omit ($pod.nodeSelector | default dict) "kubernetes.io/os" }}
{{- if not (get ($.Values.nodeSelector | default dict) $label) }}
{{- $dropped = append $dropped (printf "the nodeSelector %s" $label) }}
{{- end }}
{{- end }}
{{- if and $dropped (has "--mode=report" ((first $pod.containers).args | default list)) }}
{{- fail (printf "this would switch to enforce and drop %s in one step. To keep the canary, add --reuse-values. To widen it, do that in report mode first" (join " and " $dropped)) }}
{{- end }}
{{- end }}
