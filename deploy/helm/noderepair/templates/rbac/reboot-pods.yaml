{{- if (.Values.rebootPods).enabled }}
{{- include "noderepair.privilegedNamespace" . }}
{{- include "noderepair.grant" (dict "root" $ "name" "noderepair-reboot-pods" "namespace" (include "noderepair.rebootNamespace" .) "rules" `
# The operator uses this namespace if it runs with --reboot-namespace.
- {apiGroups: [""], resources: [pods], verbs: [create]}
`) }}
{{- end }}
