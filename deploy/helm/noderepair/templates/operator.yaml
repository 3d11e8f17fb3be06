apiVersion: apps/v1
kind: Deployment
{{ include "noderepair.metadata" (dict "root" $ "name" "noderepair" "namespace" .Release.Namespace) }}
spec:
  replicas: {{ .Values.replicas }}
  # No surge: a cluster may have no spare node for a third replica.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      {{ include "noderepair.label" . }}
  template:
    metadata:
      labels:
        {{- include "noderepair.labels" (dict "root" $ "labels" .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: noderepair
      enableServiceLinks: false
      {{- range $key := list "priorityClassName" "hostNetwork" "dnsPolicy" "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- if get $.Values $key }}
      {{- pick $.Values $key | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      affinity:
        {{- $affinity := .Values.affinity | default dict }}
        {{- if not (hasKey $affinity "podAntiAffinity") }}
        {{- include "noderepair.affinity" . | nindent 8 }}
        {{- end }}
        {{- with $affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: noderepair
          {{- include "noderepair.image" . | nindent 10 }}
          args:
            - run
            - --listen=0.0.0.0:{{ .Values.port }}
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.etcd.certDir }}
            - {{ print "--etcd-cert-dir=" .Values.etcd.certDir | quote }}
            {{- else }}
            - --etcd-secret={{ .Values.etcd.secret }}
            {{- end }}
            {{- range $key, $value := .Values.history }}
            - --history-{{ $key }}={{ $value }}
            {{- end }}
            {{- if (.Values.rebootPods).enabled }}
            - --reboot-namespace={{ include "noderepair.rebootNamespace" . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}, protocol: TCP}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.extraVolumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.extraVolumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "noderepair.metadata" (dict "root" $ "name" "noderepair" "namespace" .Release.Namespace) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{ include "noderepair.label" . }}
