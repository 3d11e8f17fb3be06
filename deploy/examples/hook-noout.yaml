# Keeps Ceph from moving a host's data while it is away. Needs the RBAC switch hooks. In the NodeSet:
#
#   hooks:
#     - {name: set-noout, at: BeforeDrain, cronJob: set-noout, timeout: 2m}
#     - {name: unset-noout, at: BeforeReturn, cronJob: unset-noout, timeout: 2m}
apiVersion: batch/v1
kind: CronJob
metadata: {name: set-noout, namespace: noderepair}
spec:
  suspend: true
  schedule: "@yearly"       # never used
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: noout
          securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: hook
              image: docker.io/alpine/kubectl:1.34.1
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              command:
                - sh
                - -euc
                - |
                  ceph() { kubectl -n rook-ceph exec deploy/rook-ceph-tools -- ceph "$@"; }
                  # Rook names a host after its node, with dashes for dots.
                  host=$(echo "$NODE_NAME" | tr . -)
                  hosts=$(ceph osd tree)
                  echo "$hosts" | grep -q " host $host *\$" || exit 0
                  case $REPAIR_STEP in
                    # The host is not coming back, and an earlier step may have set the flag.
                    Replace | Remove) ceph osd unset-group noout "$host" ;;
                    *) ceph osd set-group noout "$host" ;;
                  esac
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: unset-noout, namespace: noderepair}
spec:
  suspend: true
  schedule: "@yearly"       # never used
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: noout
          securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: hook
              image: docker.io/alpine/kubectl:1.34.1
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              command:
                - sh
                - -euc
                - |
                  ceph() { kubectl -n rook-ceph exec deploy/rook-ceph-tools -- ceph "$@"; }
                  host=$(echo "$NODE_NAME" | tr . -)
                  hosts=$(ceph osd tree)
                  echo "$hosts" | grep -q " host $host *\$" || exit 0
                  ceph osd unset-group noout "$host"
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: noout, namespace: noderepair}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: noderepair-noout, namespace: rook-ceph}
rules:
  - {apiGroups: [apps], resources: [deployments], resourceNames: [rook-ceph-tools], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: noderepair-noout, namespace: rook-ceph}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noderepair-noout}
subjects: [{kind: ServiceAccount, name: noout, namespace: noderepair}]
