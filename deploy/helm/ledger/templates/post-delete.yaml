{{- if or (include "ledger.keepsAccount" .) .Values.nodeCondition }}
{{- /* Deletes the pods' account once they have left. It also takes the condition off the nodes that are down. */}}
{{- $name := "ledger-post-delete" }}
{{- $hook := "annotations: { helm.sh/hook: post-delete, helm.sh/hook-weight: \"%d\", helm.sh/hook-delete-policy: \"before-hook-creation,hook-succeeded,hook-failed\" }" }}
apiVersion: v1
kind: ServiceAccount
{{ include "ledger.metadata" (list . $name .Release.Namespace) }}
  {{ printf $hook 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "ledger.metadata" (list . $name "") }}
  {{ printf $hook 0 }}
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [list] }
  - { apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, clusterrolebindings], resourceNames: [ledger], verbs: [delete] }
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [ledger-own-node]
    verbs: [delete]
  {{- if .Values.nodeCondition }}
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "ledger.metadata" (list . $name .Release.Namespace) }}
  {{ printf $hook 0 }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list] }
  - { apiGroups: [apps], resources: [daemonsets], resourceNames: [ledger], verbs: [list] }
  - { apiGroups: [""], resources: [serviceaccounts], resourceNames: [ledger], verbs: [delete] }
  {{- include "ledger.sccRule" . }}
---
{{- range list "" .Release.Namespace }}
{{ include "ledger.binding" (list $ $name . $name) }}
  {{ printf $hook 0 }}
---
{{- end }}
apiVersion: batch/v1
kind: Job
{{ include "ledger.metadata" (list . $name .Release.Namespace) }}
  {{ printf $hook 1 }}
spec:
  activeDeadlineSeconds: 180
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      hostNetwork: true # the chain is being changed at this moment
      hostPID: true # the image's launcher needs the node's /proc
      nodeSelector: { kubernetes.io/os: linux }
      affinity:
        {{- include "ledger.onRealNodes" dict | nindent 8 }}
      tolerations:
        - { operator: Exists, effect: NoSchedule }
        # These match no taint. Without them Kubernetes adds its default ones, and the pod may go to a node that is down.
        - { key: node.kubernetes.io/not-ready, value: never, effect: NoExecute }
        - { key: node.kubernetes.io/unreachable, value: never, effect: NoExecute }
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: ledger
          {{- include "ledger.image" . | nindent 10 }}
          command: [ledger, post-delete]
          args:
            - --daemon-set={{ .Release.Namespace }}/ledger
            {{- if .Values.nodeCondition }}
            - --node-condition
            {{- end }}
          {{- if .Values.apiServer.host }}
          env:
            {{- include "ledger.apiServer" . | nindent 12 }}
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- include "ledger.seLinux" . | nindent 12 }}
            capabilities: { drop: [ALL], add: [SYS_CHROOT] }
          volumeMounts:
            - { name: host, mountPath: /host, readOnly: true }
      volumes:
        - { name: host, hostPath: { path: /, type: Directory } }
{{- end }}
