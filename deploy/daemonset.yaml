# Written by `npm run manifests` from deploy/helm/ledger. See docs/rollout.md.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ledger
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: ledger
    app.kubernetes.io/name: ledger
    app.kubernetes.io/version: 0.3.0
---
# The pods watch this, and read their DaemonSet when it changes. It sets nothing itself.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ledger
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: ledger
    app.kubernetes.io/name: ledger
    app.kubernetes.io/version: 0.3.0
data:
  purpose: report
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ledger
  labels:
    app.kubernetes.io/instance: ledger
    app.kubernetes.io/name: ledger
    app.kubernetes.io/version: 0.3.0
rules:
  # Its own Node's labels and taints. RBAC cannot confine a pod to that one.
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, watch] }
  # The report for `ledger status`, and the condition.
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
  # Allows nothing. The admission policy applies to whoever has this right.
  - { apiGroups: [cni-ledger], resources: [own-node-policy], verbs: [obey] }
  # An Event about a Pod lives in that Pod's namespace. `patch` is for a series.
  - { apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ledger }
subjects:
  - { kind: ServiceAccount, name: ledger, namespace: "kube-system" }
metadata:
  name: ledger
  labels:
    app.kubernetes.io/instance: ledger
    app.kubernetes.io/name: ledger
    app.kubernetes.io/version: 0.3.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ledger
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: ledger
    app.kubernetes.io/name: ledger
    app.kubernetes.io/version: 0.3.0
rules:
  # From these a pod learns that it is to stop enforcing, or to leave its node. The namespace is its own.
  - { apiGroups: [apps], resources: [daemonsets], resourceNames: [ledger], verbs: [list, watch] }
  - { apiGroups: [""], resources: [configmaps], resourceNames: [ledger], verbs: [list, watch] }
  - { apiGroups: [""], resources: [namespaces], verbs: [get] }
  - { apiGroups: [""], resources: [pods/status], verbs: [patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: ledger }
subjects:
  - { kind: ServiceAccount, name: ledger, namespace: "kube-system" }
metadata:
  name: ledger
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: ledger
    app.kubernetes.io/name: ledger
    app.kubernetes.io/version: 0.3.0
---
# A pod that this no longer wants takes ledger off its node. One that is only replaced leaves it there.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ledger
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: ledger
    app.kubernetes.io/name: ledger
    app.kubernetes.io/version: 0.3.0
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
        app.kubernetes.io/instance: ledger
        app.kubernetes.io/name: ledger
        app.kubernetes.io/version: 0.3.0
    spec:
      hostNetwork: true # the node's firewall and links
      hostPID: true # the pods' processes, which are the proof of life
      serviceAccountName: ledger
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: "linux"
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      tolerations:
        - operator: Exists
      terminationGracePeriodSeconds: 55 # to uninstall; a pod that stays installed ends at once
      containers:
        - name: ledger
          image: "localhost/ledger:0.3.0"
          imagePullPolicy: IfNotPresent
          command: [ledger, watch]
          args:
            - --keep-installed
            - --mode=report
            - --daemon-set=$(POD_NAMESPACE)/$(OWN_NAME)
            - --interval=30s
            - --node-report=$(POD_NAME)
            - --pod-condition=$(POD_NAMESPACE)/$(POD_NAME)
            - --events
            - --repair
            - --listen=[$(NODE_IP)]:9659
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
              memory: 1Gi
            requests:
              cpu: 50m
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
                - SYS_ADMIN # entering the namespaces of pods, to read their addresses and routes
                - SYS_CHROOT # running the node's own iptables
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
---
# RBAC cannot confine a pod to itself and its Node, nor to one condition, and a status also carries the labels.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ledger-own-node
  labels:
    app.kubernetes.io/instance: ledger
    app.kubernetes.io/name: ledger
    app.kubernetes.io/version: 0.3.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status, pods/status] }
  matchConditions:
    - name: is-ledger
      # kustomize can rename or move the account, so it is also known by a right that only its ClusterRole has. An
      # account with a wildcard has that right too, and is told apart by a right that no role names.
      expression: >-
        request.userInfo.username == "system:serviceaccount:kube-system:ledger"
        || request.userInfo.username.startsWith("system:serviceaccount:")
        && authorizer.group("cni-ledger").resource("own-node-policy").check("obey").allowed()
        && !authorizer.group("cni-ledger").resource("own-node-policy").check("never-granted").allowed()
  variables:
    - { name: now, expression: dyn(object) }
    - { name: before, expression: dyn(oldObject) }
    - name: annotations
      expression: "[variables.now, variables.before].map(each, each.metadata.?annotations.orValue({}))"
  validations:
    - message: ledger may change only its own pod, and only the Node that its pod runs on
      reason: Forbidden
      expression: >-
        request.userInfo.?extra[?("authentication.kubernetes.io/" + request.kind.kind.lowerAscii() + "-name")].orValue([])
        == [object.metadata.name]
    - message: ledger may change only the condition HostPortProblem and the annotation cni-ledger/status
      reason: Forbidden
      expression: >-
        ["labels", "finalizers", "ownerReferences"]
        .all(key, variables.now.metadata[?key] == variables.before.metadata[?key])
        && variables.annotations.all(annotations, annotations
        .all(key, key == "cni-ledger/status" || variables.annotations[0][?key] == variables.annotations[1][?key]))
        && [variables.now.status, variables.before.status].all(status, status
        .all(key, key == "conditions" || variables.now.status[?key] == variables.before.status[?key]))
        && variables.now.status.conditions.filter(each, each.type != "HostPortProblem")
        == variables.before.status.conditions.filter(each, each.type != "HostPortProblem")
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ledger-own-node
  labels:
    app.kubernetes.io/instance: ledger
    app.kubernetes.io/name: ledger
    app.kubernetes.io/version: 0.3.0
spec:
  policyName: ledger-own-node
  validationActions: [Deny]
