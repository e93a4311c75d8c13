{{- if .Values.nodeCondition }}
{{- /* Helm deletes the pods' account before they stop, so they cannot take their conditions off. Nor can a node that is down. */}}
{{- $name := "ledger-clear-conditions" }}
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
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
  {{- include "ledger.sccRule" . }}
---
{{ include "ledger.binding" (list . $name "" $name) }}
  {{ printf $hook 0 }}
---
apiVersion: batch/v1
kind: Job
{{ include "ledger.metadata" (list . $name .Release.Namespace) }}
  {{ printf $hook 1 }}
spec:
  activeDeadlineSeconds: 120
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      hostNetwork: true # the chain is being changed at this moment
      hostPID: true # the image's launcher needs the node's /proc
      nodeSelector: { kubernetes.io/os: linux }
      # Not every taint, or it could go to a node that is down.
      tolerations:
        - { key: node-role.kubernetes.io/control-plane, operator: Exists }
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: ledger
          {{- include "ledger.image" . | nindent 10 }}
          command: [ledger, clear-conditions]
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
