{{- $meta := dict "root" $ "name" "noderepair" "namespace" .Release.Namespace "labels" .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "noderepair.metadata" $meta }}
spec:
  selector:
    matchLabels:
      {{ include "noderepair.label" . }}
  podMetricsEndpoints:
    - port: http
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "noderepair.metadata" $meta }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
{{- $labels := merge (dict) .Values.monitoring.labels (dict "grafana_dashboard" "1") }}
---
apiVersion: v1
kind: ConfigMap
{{ include "noderepair.metadata" (dict "root" $ "name" "noderepair-dashboard" "namespace" .Release.Namespace "labels" $labels) }}
data:
  noderepair.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
