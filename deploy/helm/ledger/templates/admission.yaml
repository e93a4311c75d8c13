{{- if include "ledger.hasCondition" . }}
# RBAC cannot confine a pod to itself and its Node, nor to one condition, and a status also carries the labels.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "ledger.metadata" (list . "ledger-own-node" "") }}
  {{ include "ledger.keep" . }}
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
        request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:ledger"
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
{{ include "ledger.metadata" (list . "ledger-own-node" "") }}
  {{ include "ledger.keep" . }}
spec:
  policyName: ledger-own-node
  validationActions: [Deny]
{{- end }}
