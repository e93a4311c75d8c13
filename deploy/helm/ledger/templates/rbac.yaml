apiVersion: v1
kind: ServiceAccount
{{ include "ledger.metadata" (list . "ledger" .Release.Namespace) }}
  {{ include "ledger.keep" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "ledger.metadata" (list . "ledger" .Release.Namespace) }}
rules:
  # From these a pod learns that it is to stop enforcing, or to leave its node. The namespace is its own.
  - { apiGroups: [apps], resources: [daemonsets], resourceNames: [ledger], verbs: [list, watch] }
  - { apiGroups: [""], resources: [configmaps], resourceNames: [ledger], verbs: [list, watch] }
  - { apiGroups: [""], resources: [namespaces], verbs: [get] }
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
  {{ include "ledger.keep" . }}
rules:
  # Its own Node's labels and taints. RBAC cannot confine a pod to that one.
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, watch] }
  {{- if include "ledger.hasCondition" . }}
  # The report for `ledger status`, and the condition.
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
  # Allows nothing. The admission policy applies to whoever has this right.
  - { apiGroups: [cni-ledger], resources: [own-node-policy], verbs: [obey] }
  {{- end }}
  {{- if .Values.events }}
  # An Event about a Pod lives in that Pod's namespace. `patch` is for a series.
  - { apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch] }
  {{- end }}
  {{- if .Values.checkServices }}
  - { apiGroups: [""], resources: [services], verbs: [list, watch] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch] }
  {{- end }}
---
{{ include "ledger.binding" (list . "ledger" "" "ledger") }}
  {{ include "ledger.keep" . }}
