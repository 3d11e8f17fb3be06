{{- if .Values.rbac.evidence }}
{{- include "noderepair.grant" (dict "root" $ "name" "noderepair-evidence" "namespace" .Release.Namespace "rules" `
- {apiGroups: [""], resources: [secrets], verbs: [create]}
`) }}

{{- include "noderepair.grant" (dict "root" $ "name" "noderepair-node-events" "namespace" "default" "rules" `
# Events about Nodes are kept in this namespace.
- {apiGroups: [""], resources: [events], verbs: [list]}
`) }}
{{- end }}
