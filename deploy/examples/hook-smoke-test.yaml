# Keeps a node cordoned until every DaemonSet's pod on it is Ready, which tests its runtime, network
# and storage plugins. Needs the RBAC switch hooks. In the NodeSet:
#
#   hooks:
#     - {name: smoke-test, at: BeforeReturn, cronJob: smoke-test, timeout: 10m}
apiVersion: batch/v1
kind: CronJob
metadata: {name: smoke-test, namespace: noderepair}
spec:
  suspend: true
  schedule: "@yearly"       # never used
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: smoke-test
          securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: hook
              image: docker.io/alpine/kubectl:1.34.1
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              command:
                - sh
                - -euc
                - |
                  row='{.metadata.ownerReferences[*].kind} {.status.conditions[?(@.type=="Ready")].status} {.metadata.name}'
                  while :; do
                    pods=$(kubectl get pods -A --field-selector "spec.nodeName=$NODE_NAME" -o "jsonpath={range .items[*]}$row{'\n'}{end}")
                    echo "$pods" | grep '^DaemonSet ' | grep -v '^DaemonSet True ' || exit 0
                    sleep 5
                  done
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: smoke-test, namespace: noderepair}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: noderepair-smoke-test}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: noderepair-smoke-test}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noderepair-smoke-test}
subjects: [{kind: ServiceAccount, name: smoke-test, namespace: noderepair}]
