# Written by `just generate`. Do not edit.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noderepair-evidence
  namespace: "noderepair"
  labels:
    app.kubernetes.io/name: noderepair
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noderepair-node-events
  namespace: "default"
  labels:
    app.kubernetes.io/name: noderepair
rules:
  # Events about Nodes are kept in this namespace.
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noderepair-evidence
  namespace: "noderepair"
  labels:
    app.kubernetes.io/name: noderepair
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noderepair-evidence}
subjects:
  - {kind: ServiceAccount, name: noderepair, namespace: "noderepair"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noderepair-node-events
  namespace: "default"
  labels:
    app.kubernetes.io/name: noderepair
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noderepair-node-events}
subjects:
  - {kind: ServiceAccount, name: noderepair, namespace: "noderepair"}
