# Written by `just generate`. Do not edit.
---
apiVersion: v1
kind: Namespace
metadata:
  name: "noderepair-reboot"
  labels:
    app.kubernetes.io/name: noderepair
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noderepair-reboot-pods
  namespace: "noderepair-reboot"
  labels:
    app.kubernetes.io/name: noderepair
rules:
  # The operator uses this namespace if it runs with --reboot-namespace.
  - {apiGroups: [""], resources: [pods], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noderepair-reboot-pods
  namespace: "noderepair-reboot"
  labels:
    app.kubernetes.io/name: noderepair
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noderepair-reboot-pods}
subjects:
  - {kind: ServiceAccount, name: noderepair, namespace: "noderepair"}
