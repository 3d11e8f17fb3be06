{{- /* The API server warns whoever deletes the operator, once for each unfinished repair. Unlike a
pre-delete hook, this needs no pod, and cannot hold an uninstall up. */}}
{{- if and (ne (toString .Values.uninstallWarning) "false") (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "noderepair.metadata" (dict "root" $ "name" "noderepair-uninstall") }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: noderepair.dev/v1alpha1, kind: NodeRepair}
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments], resourceNames: [noderepair], operations: [DELETE]}
  validations:
    - expression: "!has(params.metadata.finalizers) || !('noderepair.dev/repair' in params.metadata.finalizers)"
      messageExpression: >-
        'NodeRepair ' + params.metadata.name + ' has not ended, so its node may stay cordoned or powered off. ' +
        'Install the operator again to let it finish, or run: noderepair cleanup'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "noderepair.metadata" (dict "root" $ "name" "noderepair-uninstall") }}
spec:
  policyName: noderepair-uninstall
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Warn]
{{- end }}
