# Written by `just generate`. Do not edit.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noderepair-surge
  labels:
    app.kubernetes.io/name: noderepair
rules:
  # Takes the label pod-template-hash off a pod, and puts it back.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: noderepair-surge
  labels:
    app.kubernetes.io/name: noderepair
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noderepair-surge}
subjects:
  - {kind: ServiceAccount, name: noderepair, namespace: "noderepair"}
