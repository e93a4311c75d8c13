{{- $platforms := .Files.Get "files/platforms.yaml" | fromYaml }}
{{- $platform := merge (get $platforms .Values.platform | default dict) $platforms.standard }}
{{- $conf := .Values.confDir | default $platform.conf }}
{{- $bin := .Values.binDir | default $platform.bin }}
{{- $hasAppArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
# Deleting this never uninstalls, because a conflist that names a missing plugin blocks every pod.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "ledger.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "ledger.labels" . | nindent 6 }}
  minReadySeconds: {{ .Values.minReadySeconds | default 0 }}
  updateStrategy:
    rollingUpdate: { maxUnavailable: {{ .Values.maxUnavailable }} }
  template:
    metadata:
      labels:
        {{- include "ledger.labels" . | nindent 8 }}
      {{- if not $hasAppArmorField }}
      annotations:
        container.apparmor.security.beta.kubernetes.io/ledger: unconfined
      {{- end }}
    spec:
      hostNetwork: true # the node's firewall and links
      hostPID: true # the pods' processes, which are the proof of life
      serviceAccountName: ledger
      automountServiceAccountToken: {{ include "ledger.needsApi" . }}
      priorityClassName: {{ .Values.priorityClassName | default "" | quote }}
      nodeSelector:
        {{- range $label, $value := merge (dict "kubernetes.io/os" "linux") (.Values.nodeSelector | default dict) }}
        {{- if kindIs "string" $value }}
        {{ $label }}: {{ quote $value }}
        {{- end }}
        {{- end }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      terminationGracePeriodSeconds: 10
      containers:
        - name: ledger
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- if .Values.uninstall }}
          command: [ledger, uninstall]
          args:
            - --stay
          {{- else }}
          command: [ledger, watch]
          args:
            - --keep-installed
            - --mode={{ .Values.mode }}
            - --interval={{ .Values.interval }}
            {{- range $value, $flag := dict "repair" "repair" "dropIn" "drop-in" "events" "events" "checkServices" "check-services" }}
            {{- if get $.Values $value }}
            - --{{ $flag }}
            {{- end }}
            {{- end }}
          {{- end }}
            {{- if .Values.nodeCondition }}
            - --node-condition
            {{- end }}
            {{- with .Values.confDir }}
            - {{ printf "--conf-dir=%s" . | quote }}
            {{- end }}
            {{- with .Values.binDir }}
            - {{ printf "--bin-dir=%s" . | quote }}
            {{- end }}
            - --listen=$(NODE_IP):{{ .Values.port }}
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: { fieldPath: status.hostIP }
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            {{- with .Values.apiServer.host }}
            - { name: KUBERNETES_SERVICE_HOST, value: {{ quote . }} }
            - { name: KUBERNETES_SERVICE_PORT, value: {{ quote $.Values.apiServer.port }} }
            {{- end }}
          # No `ports`: on the host network one would count as a hostPort.
          readinessProbe:
            httpGet: { path: /readyz, port: {{ .Values.port }} }
            periodSeconds: 3
            timeoutSeconds: 10
          livenessProbe:
            httpGet: { path: /healthz, port: {{ .Values.port }} }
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
            seLinuxOptions: { type: spc_t }
            capabilities:
              drop: [ALL]
              add:
                - NET_ADMIN # iptables, nft, conntrack
                - NET_RAW # iptables-legacy
                - SYS_PTRACE # which namespace a process is in
                - DAC_OVERRIDE # the same for a process that is not root's, and CNI directories that others own
                - CHOWN # keeping a conflist's owner
                - FOWNER # replacing another's file in a sticky directory
                - SYS_ADMIN # entering a namespace that has no process
                - SYS_CHROOT # running on the node's own libc and iptables
          volumeMounts:
            - { name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer }
            - { name: state, mountPath: /host/var/lib/cni }
            - { name: conf, mountPath: {{ print "/host" $conf | quote }} }
            {{- if ne $bin $conf }}
            - { name: bin, mountPath: {{ print "/host" $bin | quote }} }
            {{- end }}
      volumes:
        - { name: host, hostPath: { path: /, type: Directory } }
        - { name: state, hostPath: { path: /var/lib/cni, type: DirectoryOrCreate } }
        - { name: conf, hostPath: { path: {{ quote $conf }}, type: Directory } }
        {{- if ne $bin $conf }}
        - { name: bin, hostPath: { path: {{ quote $bin }}, type: Directory } }
        {{- end }}
