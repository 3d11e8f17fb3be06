{{/* Names are fixed, since a cluster has room for one installation. */}}
{{- define "noderepair.label" -}}
app.kubernetes.io/name: noderepair
{{- end }}

{{/* A role and its binding, from root, name, rules and, unless it is cluster-wide, namespace. */}}
{{- define "noderepair.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "noderepair.metadata" . }}
rules:
{{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "noderepair.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: noderepair, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{/* From root, name and, optionally, namespace and labels. */}}
{{- define "noderepair.metadata" -}}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "noderepair.labels" . | nindent 4 }}
{{- end }}

{{/* From root and, optionally, labels. The label that selectors use cannot be replaced. */}}
{{- define "noderepair.labels" -}}
{{- $own := include "noderepair.label" . | fromYaml }}
{{- merge $own (.labels | default dict) (.root.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* Keeps the replicas on different nodes, and in different zones where it can. */}}
{{- define "noderepair.affinity" -}}
podAntiAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    - topologyKey: kubernetes.io/hostname
      labelSelector:
        matchLabels:
          {{ include "noderepair.label" . }}
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: topology.kubernetes.io/zone
        labelSelector:
          matchLabels:
            {{ include "noderepair.label" . }}
{{- end }}

{{- define "noderepair.image" -}}
{{- with .Values.image }}
{{- if .digest -}}
image: "{{ .repository }}@{{ .digest }}"
{{- else -}}
image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ if .fenceAgents }}-fence-agents{{ end }}"
{{- end }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* `helm upgrade --reuse-values` leaves out the defaults of newer values. */}}
{{- define "noderepair.rebootNamespace" -}}
{{ (.Values.rebootPods).namespace | default "noderepair-reboot" }}
{{- end }}

{{- define "noderepair.privilegedNamespace" -}}
{{- $name := include "noderepair.rebootNamespace" . }}
{{- if eq $name .Release.Namespace }}
{{- fail "rebootPods.namespace must not be the operator's own, which stays restricted" }}
{{- end }}
---
apiVersion: v1
kind: Namespace
{{ include "noderepair.metadata" (dict "root" $ "name" (quote $name) "labels" (dict "pod-security.kubernetes.io/enforce" "privileged")) }}
{{- end }}
