{{- if (.Values.rebootRequired).enabled }}
{{- $name := "noderepair-reboot-required" }}
{{- $namespace := include "noderepair.rebootNamespace" . }}
{{- if not (.Values.rebootPods).enabled }}
{{- include "noderepair.privilegedNamespace" . }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "noderepair.metadata" (dict "root" $ "name" $name "namespace" $namespace) }}
---
# RBAC cannot narrow a right to a pod's own node, so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "noderepair.metadata" (dict "root" $ "name" $name) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    - name: from-the-daemon-set
      expression: request.userInfo.username == 'system:serviceaccount:{{ $namespace }}:{{ $name }}'
  variables:
    - {name: is, expression: dyn(object)}
    - {name: was, expression: dyn(oldObject)}
  validations:
    - message: it may report only on the node that it runs on
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [request.name]
    - message: it may change only the condition RebootRequired
      expression: >-
        ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(key,
          variables.is.metadata[?key] == variables.was.metadata[?key])
        && [variables.is.status, variables.was.status].all(status, status.all(key,
          key == 'conditions' || variables.is.status[?key] == variables.was.status[?key]))
        && variables.is.status.?conditions.orValue([]).filter(it, it.type != 'RebootRequired')
          == variables.was.status.?conditions.orValue([]).filter(it, it.type != 'RebootRequired')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "noderepair.metadata" (dict "root" $ "name" $name) }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "noderepair.metadata" (dict "root" $ "name" $name) }}
rules:
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "noderepair.metadata" (dict "root" $ "name" $name) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $namespace }}}
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "noderepair.metadata" (dict "root" $ "name" $name "namespace" $namespace) }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: {{ $name }}}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: reporter
          {{- include "noderepair.image" . | nindent 10 }}
          args: [report-reboot-required]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- range .Values.extraEnv }}
            {{- if hasPrefix "KUBERNETES_SERVICE_" .name }}
            - {{ toJson . }}
            {{- end }}
            {{- end }}
          resources:
            requests: {cpu: 1m, memory: 16Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: run, mountPath: /host/run, readOnly: true, mountPropagation: HostToContainer}
            - {name: usr, mountPath: /host/usr, readOnly: true}
      volumes:
        - {name: run, hostPath: {path: /run, type: Directory}}
        - {name: usr, hostPath: {path: /usr, type: Directory}}
{{- end }}
