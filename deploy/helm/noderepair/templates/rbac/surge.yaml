{{- if .Values.rbac.surge }}
{{- include "noderepair.grant" (dict "root" $ "name" "noderepair-surge" "rules" `
# Takes the label pod-template-hash off a pod, and puts it back.
- {apiGroups: [""], resources: [pods], verbs: [patch]}
`) }}
{{- end }}
