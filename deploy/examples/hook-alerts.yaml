# Holds planned work until Prometheus has no firing alert. Needs the RBAC switch hooks. In the NodeSet:
#
#   hooks:
#     - {name: alerts, at: BeforeDrain, cronJob: no-alerts, timeout: 30m}
apiVersion: batch/v1
kind: CronJob
metadata: {name: no-alerts, namespace: noderepair}
spec:
  suspend: true
  schedule: "@yearly"       # never used
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: hook
              image: docker.io/library/busybox:1.37
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              env:
                - {name: PROMETHEUS, value: "http://prometheus-operated.monitoring:9090"}
                - name: QUERY
                  value: ALERTS{alertstate="firing",alertname!~"Watchdog|InfoInhibitor|NodeRepair.*"}
              command:
                - sh
                - -euc
                - |
                  # A broken node fires alerts itself, so its repair does not wait.
                  case $REPAIR_TRIGGER in Maintenance | Rollout) ;; *) exit 0 ;; esac
                  # A query that fails counts as an alert.
                  until wget -q -T 10 -O - --post-data "query=$QUERY" "$PROMETHEUS/api/v1/query" |
                    grep -q '"result":\[\]'; do
                    echo "Alerts are firing, or Prometheus does not answer."
                    sleep 15
                  done
