# Written by `just generate`. Do not edit.
---
apiVersion: v1
kind: Namespace
metadata:
  name: "noderepair-reboot"
  labels:
    app.kubernetes.io/name: noderepair
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: noderepair-reboot-required
  namespace: "noderepair-reboot"
  labels:
    app.kubernetes.io/name: noderepair
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noderepair-reboot-required
  labels:
    app.kubernetes.io/name: noderepair
rules:
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: noderepair-reboot-required
  labels:
    app.kubernetes.io/name: noderepair
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noderepair-reboot-required}
subjects:
  - {kind: ServiceAccount, name: noderepair-reboot-required, namespace: "noderepair-reboot"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: noderepair-reboot-required
  namespace: "noderepair-reboot"
  labels:
    app.kubernetes.io/name: noderepair
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: noderepair-reboot-required}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: noderepair-reboot-required}
    spec:
      serviceAccountName: noderepair-reboot-required
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: reporter
          image: "noderepair:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [report-reboot-required]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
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
---
# RBAC cannot narrow a right to a pod's own node, so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: noderepair-reboot-required
  labels:
    app.kubernetes.io/name: noderepair
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    - name: from-the-daemon-set
      expression: request.userInfo.username == 'system:serviceaccount:noderepair-reboot:noderepair-reboot-required'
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
metadata:
  name: noderepair-reboot-required
  labels:
    app.kubernetes.io/name: noderepair
spec:
  policyName: noderepair-reboot-required
  validationActions: [Deny]
