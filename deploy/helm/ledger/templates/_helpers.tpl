{{/* A DaemonSet's selector can never change. */}}
{{- define "ledger.selector" -}}
app.kubernetes.io/name: ledger
{{- end }}

{{- define "ledger.labels" -}}
{{ include "ledger.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end }}

{{/*
Takes the root context, a name, a namespace or "" for none, and perhaps more labels.
The names are fixed, since a second release would fight this one for each node's port and conflist.
*/}}
{{- define "ledger.metadata" -}}
metadata:
  name: {{ index . 1 }}
  {{- with index . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- merge (include "ledger.labels" (first .) | fromYaml) (slice . 3 | first | default dict) | toYaml | nindent 4 }}
{{- end }}

{{/* Takes the root context, a name, a namespace or "" for the whole cluster, and the account's name. */}}
{{- define "ledger.binding" -}}
{{- $kind := index . 2 | empty | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ index . 1 }} }
subjects:
  - { kind: ServiceAccount, name: {{ index . 3 }}, namespace: {{ (first .).Release.Namespace | quote }} }
{{ include "ledger.metadata" (slice . 0 3) }}
{{- end }}

{{/* Each of these is empty for false. */}}
{{- define "ledger.isFrom130" -}}
{{ if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}true{{ end }}
{{- end }}

{{/* `helm upgrade --reuse-values` brings no default for a value that the last chart lacked. */}}
{{- define "ledger.hasPodCondition" -}}
{{ if and (ne (toString .Values.podCondition) "false") (include "ledger.isFrom130" .) }}true{{ end }}
{{- end }}

{{- define "ledger.hasCondition" -}}
{{ if or .Values.nodeCondition (include "ledger.hasPodCondition" .) }}true{{ end }}
{{- end }}

{{/* Whether `helm uninstall` leaves the account to the pods, so that each can take its report off its Node. */}}
{{- define "ledger.keepsAccount" -}}
{{ if and (include "ledger.hasCondition" .) (not .Values.uninstall) }}true{{ end }}
{{- end }}

{{/* An item of `metadata`, for what the Job of post-delete.yaml deletes in Helm's place. */}}
{{- define "ledger.keep" -}}
{{ if include "ledger.keepsAccount" . }}annotations: { helm.sh/resource-policy: keep }{{ end }}
{{- end }}

{{/*
Takes an affinity, and adds to each of its terms that the node is a real one. A DaemonSet's pod stays Pending on Fargate
and on a virtual node, which would stall every rollout. An empty term matches no node, and so stays empty.
*/}}
{{- define "ledger.onRealNodes" -}}
{{- $real := list (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate")) (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet")) }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := list }}
{{- range dig "nodeAffinity" $required "nodeSelectorTerms" list . }}
{{- $added := or .matchExpressions .matchFields | empty | ternary dict (dict "matchExpressions" (concat (.matchExpressions | default list) $real)) }}
{{- $terms = append $terms (merge $added .) }}
{{- end }}
{{- $selector := dict "nodeSelectorTerms" ($terms | default (list (dict "matchExpressions" $real))) }}
{{- mergeOverwrite (deepCopy .) (dict "nodeAffinity" (dict $required $selector)) | toYaml }}
{{- end }}

{{- define "ledger.platform" -}}
{{- $platforms := .Files.Get "files/platforms.yaml" | fromYaml -}}
{{ merge (get $platforms .Values.platform | default dict) $platforms.standard | toYaml }}
{{- end }}

{{/* An item of `securityContext`. */}}
{{- define "ledger.seLinux" -}}
{{- $type := (include "ledger.platform" . | fromYaml).seLinuxType -}}
seLinuxOptions: {{ eq $type "none" | ternary "{}" (printf "{ type: %s }" $type) }}
{{- end }}

{{/* An item of a role's `rules`, on a platform that admits the host's namespaces only by a constraint of its own. */}}
{{- define "ledger.sccRule" -}}
{{- with (include "ledger.platform" . | fromYaml).scc }}
  - { apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ . }}], verbs: [use] }
{{- end }}
{{- end }}

{{- define "ledger.image" -}}
{{- $tagged := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) -}}
image: {{ list $tagged .Values.image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Items of `env`. */}}
{{- define "ledger.apiServer" -}}
- { name: KUBERNETES_SERVICE_HOST, value: {{ quote .Values.apiServer.host }} }
- { name: KUBERNETES_SERVICE_PORT, value: {{ quote .Values.apiServer.port }} }
{{- end }}
