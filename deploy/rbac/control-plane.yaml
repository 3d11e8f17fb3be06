# Written by `just generate`. Do not edit.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noderepair-control-plane
  labels:
    app.kubernetes.io/name: noderepair
rules:
  # A newer API server reaches no kubelet without it, so no such node is launched until it exists.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: ["kubeadm:apiserver-kubelet-client"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: noderepair-control-plane
  labels:
    app.kubernetes.io/name: noderepair
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noderepair-control-plane}
subjects:
  - {kind: ServiceAccount, name: noderepair, namespace: "noderepair"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noderepair-control-plane
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: noderepair
rules:
  # ClusterStatus, and the version that a joining node takes.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config], verbs: [patch]}
  # Lets a joining node read the uploaded certificates. The upload itself needs the bootstrap rights.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], resourceNames: ["kubeadm:kubeadm-certs"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noderepair-control-plane
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: noderepair
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noderepair-control-plane}
subjects:
  - {kind: ServiceAccount, name: noderepair, namespace: "noderepair"}
