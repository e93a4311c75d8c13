apiVersion: v1
kind: ServiceAccount
{{ include "ledger.metadata" (list . "ledger" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "ledger.metadata" (list . "ledger" .Release.Namespace) }}
rules:
  # From its DaemonSet a pod learns that it is to stop enforcing, or to leave its node.
  - { apiGroups: [apps], resources: [daemonsets], resourceNames: [ledger], verbs: [list, watch] }
  {{- include "ledger.sccRule" . }}
  {{- if include "ledger.hasPodCondition" . }}
  - { apiGroups: [""], resources: [pods/status], verbs: [patch] }
  {{- end }}
---
{{ include "ledger.binding" (list . "ledger" .Release.Namespace "ledger") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "ledger.metadata" (list . "ledger" "") }}
rules:
  # The labels and taints that say whether the DaemonSet still wants a node.
  - { apiGroups: [""], resources: [nodes], verbs: [get] }
  {{- if include "ledger.hasCondition" . }}
  # Without nodeCondition, only to take off the condition that an earlier revision has left.
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
  # Allows nothing. The admission policy applies to whoever has this right.
  - { apiGroups: [cni-ledger], resources: [own-node-policy], verbs: [obey] }
  {{- end }}
  {{- if .Values.checkServices }}
  - { apiGroups: [""], resources: [services], verbs: [list, watch] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch] }
  {{- end }}
---
{{ include "ledger.binding" (list . "ledger" "" "ledger") }}
{{- if .Values.events }}
---
# Events about a Node live in `default`. `patch` is for a series.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "ledger.metadata" (list . "ledger-events" "default") }}
rules:
  - { apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch] }
---
{{ include "ledger.binding" (list . "ledger-events" "default" "ledger") }}
{{- end }}
