# Written by `npm run manifests` from deploy/helm/ledger. See docs/rollout.md.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ledger
  namespace: kube-system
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
subjects:
  - { kind: ServiceAccount, name: ledger, namespace: "kube-system" }
---
# Deleting this never uninstalls, because a conflist that names a missing plugin blocks every pod.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ledger
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ledger
  minReadySeconds: 10
  updateStrategy:
    rollingUpdate: { maxUnavailable: 10% }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ledger
    spec:
      hostNetwork: true # the node's firewall and links
      hostPID: true # the pods' processes, which are the proof of life
      serviceAccountName: ledger
      automountServiceAccountToken: true
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: "linux"
      tolerations:
        - operator: Exists
      terminationGracePeriodSeconds: 10
      containers:
        - name: ledger
          image: "localhost/ledger:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [ledger, watch]
          args:
            - --keep-installed
            - --mode=report
            - --interval=30s
            - --events
            - --repair
            - --listen=$(NODE_IP):9659
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: { fieldPath: status.hostIP }
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
          # No `ports`: on the host network one would count as a hostPort.
          readinessProbe:
            httpGet: { path: /readyz, port: 9659 }
            periodSeconds: 3
            timeoutSeconds: 10
          livenessProbe:
            httpGet: { path: /healthz, port: 9659 }
            initialDelaySeconds: 10
            periodSeconds: 60
            timeoutSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 96Mi
          securityContext:
            readOnlyRootFilesystem: true
            # The default profiles forbid looking into other containers' /proc entries.
            appArmorProfile: { type: Unconfined }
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
            - { name: conf, mountPath: "/host/etc/cni/net.d" }
            - { name: bin, mountPath: "/host/opt/cni/bin" }
      volumes:
        - { name: host, hostPath: { path: /, type: Directory } }
        - { name: state, hostPath: { path: /var/lib/cni, type: DirectoryOrCreate } }
        - { name: conf, hostPath: { path: "/etc/cni/net.d", type: Directory } }
        - { name: bin, hostPath: { path: "/opt/cni/bin", type: Directory } }
