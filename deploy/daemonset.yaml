# Installs ledger on every node, keeps it installed, and sweeps. Deleting this never uninstalls: see docs/rollout.md.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ledger
  namespace: kube-system
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: ledger }
  updateStrategy:
    rollingUpdate: { maxUnavailable: 10% }
  template:
    metadata:
      labels: { app.kubernetes.io/name: ledger }
    spec:
      hostNetwork: true # the node's firewall and links
      hostPID: true # the pods' processes, which are the proof of life
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector: { kubernetes.io/os: linux }
      tolerations:
        - operator: Exists
      terminationGracePeriodSeconds: 10
      initContainers:
        - name: stage
          image: &image localhost/ledger:0.1.0 # replace with the image that you pushed
          command: [cp, /ledger, /stage/ledger]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: stage, mountPath: /stage }
      containers:
        - name: ledger
          image: *image
          # In the node's root, so that it is the node's own iptables that reads and writes the node's rules.
          command: [chroot, /host, /tmp/ledger, watch]
          args:
            - --keep-installed
            - --mode=report # enforce, once the journal has earned your trust
            - --repair
            - --listen=$(NODE_IP):9659
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: { fieldPath: status.hostIP }
            - name: PATH
              value: /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
          # No `ports`: on the host network one would count as a hostPort.
          livenessProbe:
            httpGet: { path: /healthz, port: 9659 }
            initialDelaySeconds: 10
            periodSeconds: 60
            timeoutSeconds: 10
          resources:
            requests: { cpu: 10m, memory: 96Mi }
            limits: { memory: 512Mi }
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
                - SYS_CHROOT
          volumeMounts:
            - { name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer }
            - { name: stage, mountPath: /host/tmp }
            - { name: state, mountPath: /host/var/lib/cni }
            # These two differ on k3s and MicroK8s: see docs/platforms.md.
            - { name: conf, mountPath: /host/etc/cni/net.d }
            - { name: bin, mountPath: /host/opt/cni/bin }
      volumes:
        - { name: stage, emptyDir: {} }
        - { name: host, hostPath: { path: /, type: Directory } }
        - { name: state, hostPath: { path: /var/lib/cni, type: DirectoryOrCreate } }
        - { name: conf, hostPath: { path: /etc/cni/net.d, type: Directory } }
        - { name: bin, hostPath: { path: /opt/cni/bin, type: Directory } }
