{{- if .Values.rbac.nodeHealthCheck }}
# Not the operator's rights: the label adds these to those of medik8s Node Health Check.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "noderepair.metadata" (dict "root" $ "name" "noderepair-node-health-check" "labels" (dict "rbac.ext-remediation/aggregate-to-ext-remediation" "true")) }}
rules:
  - {apiGroups: [noderepair.dev], resources: [noderepairtemplates], verbs: [get, list, watch]}
  - {apiGroups: [noderepair.dev], resources: [noderepairs], verbs: [get, list, watch, create, update, patch, delete]}
{{- end }}
