# Written by `just generate`. Do not edit.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noderepair-ceph
  namespace: "rook-ceph"
  labels:
    app.kubernetes.io/name: noderepair
rules:
  # Runs ceph in the toolbox. A WebSocket exec is authorized as get, and by newer servers as create too.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [apps], resources: [deployments], verbs: [delete]}
  # A purge deletes the claims of an OSD on PVCs, and the Job that prepared them.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, delete]}
  - {apiGroups: [ceph.rook.io], resources: [cephclusters], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noderepair-ceph
  namespace: "rook-ceph"
  labels:
    app.kubernetes.io/name: noderepair
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noderepair-ceph}
subjects:
  - {kind: ServiceAccount, name: noderepair, namespace: "noderepair"}
