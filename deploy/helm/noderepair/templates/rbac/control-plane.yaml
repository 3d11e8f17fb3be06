{{- if .Values.rbac.controlPlane }}
{{- include "noderepair.grant" (dict "root" $ "name" "noderepair-control-plane" "namespace" "kube-system" "rules" `
# ClusterStatus, and the version that a joining node takes.
- {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config], verbs: [patch]}
# Lets a joining node read the uploaded certificates. The upload itself needs the bootstrap rights.
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], resourceNames: ["kubeadm:kubeadm-certs"], verbs: [get]}
`) }}

{{- include "noderepair.grant" (dict "root" $ "name" "noderepair-control-plane" "rules" `
# A newer API server reaches no kubelet without it, so no such node is launched until it exists.
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: ["kubeadm:apiserver-kubelet-client"], verbs: [get]}
`) }}
{{- end }}
