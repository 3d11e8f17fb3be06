{{- if .Values.rbac.hooks }}
{{- include "noderepair.grant" (dict "root" $ "name" "noderepair-hooks" "namespace" .Release.Namespace "rules" `
- {apiGroups: [batch], resources: [cronjobs], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, create, delete]}
`) }}
{{- end }}
