# Written by `just generate`. Do not edit.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noderepair-cluster-api
  labels:
    app.kubernetes.io/name: noderepair
rules:
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, list, patch, delete]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinesets], verbs: [get]}
  - {apiGroups: [controlplane.cluster.x-k8s.io], resources: [kubeadmcontrolplanes], verbs: [get]}
  # Only the step Remove shrinks a group.
  - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments/scale, machinesets/scale], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: noderepair-cluster-api
  labels:
    app.kubernetes.io/name: noderepair
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noderepair-cluster-api}
subjects:
  - {kind: ServiceAccount, name: noderepair, namespace: "noderepair"}
