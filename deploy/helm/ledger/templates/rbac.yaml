apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ledger.metadata" . | nindent 2 }}
{{- if .Values.events }}
---
# Events about a Node live in `default`. `patch` is for a series.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: ledger-events, namespace: default }
rules:
  - { apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: ledger-events, namespace: default }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: ledger-events }
{{ include "ledger.subjects" . }}
{{- end }}
{{- if or .Values.nodeCondition .Values.checkServices }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: ledger }
rules:
  {{- if .Values.nodeCondition }}
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
  {{- end }}
  {{- if .Values.checkServices }}
  - { apiGroups: [""], resources: [nodes], verbs: [get] }
  - { apiGroups: [""], resources: [services], verbs: [list, watch] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch] }
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: ledger }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ledger }
{{ include "ledger.subjects" . }}
{{- end }}
