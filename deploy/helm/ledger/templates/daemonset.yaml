{{- $platform := include "ledger.platform" . | fromYaml }}
{{- $conf := .Values.confDir | default $platform.conf }}
{{- $bin := .Values.binDir | default $platform.bin }}
{{- $hasAppArmorField := include "ledger.isFrom130" . }}
{{- $annotations := $hasAppArmorField | empty | ternary (dict "container.apparmor.security.beta.kubernetes.io/ledger" "unconfined") dict }}
{{- $address := .Values.listenAddress | default "" }}
{{- $probed := has $address (list "0.0.0.0" "::") | ternary "" $address }}
# A pod that this no longer wants takes ledger off its node. One that is only replaced leaves it there.
apiVersion: apps/v1
kind: DaemonSet
{{ include "ledger.metadata" (list . "ledger" .Release.Namespace) }}
spec:
  selector:
    matchLabels:
      {{- include "ledger.selector" . | nindent 6 }}
  minReadySeconds: {{ .Values.minReadySeconds | default 0 }}
  updateStrategy:
    {{- /* In batches, a removal would stall at the first node that is down. */}}
    rollingUpdate: { maxUnavailable: {{ .Values.uninstall | ternary "100%" .Values.maxUnavailable }} }
  template:
    metadata:
      labels:
        {{- merge (include "ledger.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with merge $annotations (.Values.podAnnotations | default dict) }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      hostNetwork: true # the node's firewall and links
      hostPID: true # the pods' processes, which are the proof of life
      serviceAccountName: ledger
      priorityClassName: {{ .Values.priorityClassName | default "" | quote }}
      nodeSelector:
        {{- range $label, $value := merge (dict "kubernetes.io/os" "linux") (.Values.nodeSelector | default dict) }}
        {{- if kindIs "string" $value }}
        {{ $label }}: {{ quote $value }}
        {{- end }}
        {{- end }}
      affinity:
        {{- include "ledger.onRealNodes" (.Values.affinity | default dict) | nindent 8 }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      terminationGracePeriodSeconds: 55 # to uninstall; a pod that stays installed ends at once
      containers:
        - name: ledger
          {{- include "ledger.image" . | nindent 10 }}
          {{- if .Values.uninstall }}
          command: [ledger, uninstall]
          args:
            - --stay
            {{- if include "ledger.hasCondition" . }}
            - --node-condition
            {{- end }}
          {{- else }}
          command: [ledger, watch]
          args:
            - --{{ or .Values.sweepOnly $platform.sweepOnly | default false | ternary "sweep-only" "keep-installed" }}
            - --mode={{ .Values.mode }}
            - --daemon-set=$(POD_NAMESPACE)/$(OWN_NAME)
            - --interval={{ .Values.interval }}
            {{- if include "ledger.hasCondition" . }}
            - --node-report=$(POD_NAME)
            {{- end }}
            {{- if include "ledger.hasPodCondition" . }}
            - --pod-condition=$(POD_NAMESPACE)/$(POD_NAME)
            {{- end }}
            {{- range $value, $flag := dict "repair" "repair" "collectAll" "all" "dropIn" "drop-in" "events" "events" "nodeCondition" "node-condition" "checkServices" "check-services" }}
            {{- if get $.Values $value }}
            - --{{ $flag }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- end }}
            {{- with .Values.confDir }}
            - {{ printf "--conf-dir=%s" . | quote }}
            {{- end }}
            {{- with .Values.binDir }}
            - {{ printf "--bin-dir=%s" . | quote }}
            {{- end }}
            - --listen=[{{ $address | default "$(NODE_IP)" }}]:{{ .Values.port }}
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: { fieldPath: status.hostIP }
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            # The account, the ConfigMap and the DaemonSet share one name. kustomize would not rename it in an argument.
            - name: OWN_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.serviceAccountName }
            {{- if .Values.apiServer.host }}
            {{- include "ledger.apiServer" . | nindent 12 }}
            {{- end }}
          # No `ports`: on the host network one would count as a hostPort.
          readinessProbe:
            httpGet: { path: /readyz, port: {{ .Values.port }}{{ with $probed }}, host: {{ quote . }}{{ end }} }
            periodSeconds: 3
            timeoutSeconds: 10
          livenessProbe:
            httpGet: { path: /healthz, port: {{ .Values.port }}{{ with $probed }}, host: {{ quote . }}{{ end }} }
            initialDelaySeconds: 10
            periodSeconds: 60
            timeoutSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            # The default profiles forbid looking into other containers' /proc entries.
            {{- if $hasAppArmorField }}
            appArmorProfile: { type: Unconfined }
            {{- end }}
            {{- include "ledger.seLinux" . | nindent 12 }}
            capabilities:
              drop: [ALL]
              add:
                - NET_ADMIN # iptables, nft, conntrack
                - NET_RAW # iptables-legacy
                - SYS_PTRACE # which namespace a process is in
                - DAC_OVERRIDE # the same for a process that is not root's, and CNI directories that others own
                - CHOWN # keeping a conflist's owner
                - FOWNER # replacing another's file in a sticky directory
                - SYS_ADMIN # entering the namespaces of pods, to read their addresses and routes
                - SYS_CHROOT # running the node's own iptables
          volumeMounts:
            - { name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer }
            - { name: state, mountPath: /host/var/lib/cni }
            - { name: conf, mountPath: {{ print "/host" $conf | quote }} }
            {{- if ne $bin $conf }}
            - { name: bin, mountPath: {{ print "/host" $bin | quote }} }
            {{- end }}
      volumes:
        - { name: host, hostPath: { path: /, type: Directory } }
        - { name: state, hostPath: { path: /var/lib/cni{{ if not $platform.kubeletSeesConfOnly }}, type: DirectoryOrCreate{{ end }} } }
        - { name: conf, hostPath: { path: {{ quote $conf }}, type: Directory } }
        {{- if ne $bin $conf }}
        - { name: bin, hostPath: { path: {{ quote $bin }}{{ if not $platform.kubeletSeesConfOnly }}, type: Directory{{ end }} } }
        {{- end }}
