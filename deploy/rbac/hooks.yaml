# Written by `just generate`. Do not edit.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noderepair-hooks
  namespace: "noderepair"
  labels:
    app.kubernetes.io/name: noderepair
rules:
  - {apiGroups: [batch], resources: [cronjobs], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noderepair-hooks
  namespace: "noderepair"
  labels:
    app.kubernetes.io/name: noderepair
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noderepair-hooks}
subjects:
  - {kind: ServiceAccount, name: noderepair, namespace: "noderepair"}
