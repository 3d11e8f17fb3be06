{{- if .Values.rbac.ceph }}
{{- range .Values.rbac.cephNamespaces }}
{{- include "noderepair.grant" (dict "root" $ "name" "noderepair-ceph" "namespace" . "rules" `
# Runs ceph in the toolbox. A WebSocket exec is authorized as get, and by newer servers as create too.
- {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
- {apiGroups: [apps], resources: [deployments], verbs: [delete]}
# A purge deletes the claims of an OSD on PVCs, and the Job that prepared them.
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, delete]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, delete]}
- {apiGroups: [ceph.rook.io], resources: [cephclusters], verbs: [list, patch]}
`) }}
{{- end }}
{{- end }}
