apiVersion: v1
kind: ServiceAccount
{{ include "noderepair.metadata" (dict "root" $ "name" "noderepair" "namespace" .Release.Namespace) }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}

{{- include "noderepair.grant" (dict "root" $ "name" "noderepair" "rules" `
- {apiGroups: [noderepair.dev], resources: [nodesets], verbs: [get, list, watch]}
- {apiGroups: [noderepair.dev], resources: [noderepairs], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [noderepair.dev], resources: [nodesets/status, noderepairs/status], verbs: [update]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
# Draining, and releasing the pods of a fenced node.
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
# Every repair looks for data on its node: local volumes, and Ceph's daemons.
- {apiGroups: [""], resources: [persistentvolumes], verbs: [list]}
- {apiGroups: [apps], resources: [deployments], verbs: [list]}
# Longhorn's replicas are looked for too, moved on request, and forgotten with their retired node.
- {apiGroups: [longhorn.io], resources: [volumes], verbs: [list]}
- {apiGroups: [longhorn.io], resources: [replicas], verbs: [list, delete]}
- {apiGroups: [longhorn.io], resources: [nodes], verbs: [list, patch, delete]}
# kured keeps its reboot lock on its DaemonSet, in any namespace.
- {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, watch]}
# Its UID marks this cluster's machines.
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
`) }}

{{- include "noderepair.grant" (dict "root" $ "name" "noderepair" "namespace" .Release.Namespace "rules" `
# Credentials of providers, etcd, bootstrap and health endpoints.
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [noderepair-pause], verbs: [list, watch]}
# The pause, the cluster's CA, and the record of each set's members.
- {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [noderepair], verbs: [get, patch]}
`) }}

{{- include "noderepair.grant" (dict "root" $ "name" "noderepair-reader" "namespace" "kube-system" "rules" `
# Every node that is retired is looked for in kubeadm's ClusterStatus.
- {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config], verbs: [get]}
`) }}

{{- include "noderepair.grant" (dict "root" $ "name" "noderepair-heartbeats" "namespace" "kube-node-lease" "rules" `
# A node whose kubelet still renews its Lease is not fenced, whatever else says so.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
`) }}
