{{- if .Values.rbac.clusterApi }}
{{- include "noderepair.grant" (dict "root" $ "name" "noderepair-cluster-api" "rules" `
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, list, patch, delete]}
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinesets], verbs: [get]}
- {apiGroups: [controlplane.cluster.x-k8s.io], resources: [kubeadmcontrolplanes], verbs: [get]}
# Only the step Remove shrinks a group.
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments/scale, machinesets/scale], verbs: [patch]}
`) }}
{{- end }}
