# This etcd is older than /livez and /readyz. Its /health fails without a leader, which is no
# reason for a restart.
spec:
  containers:
    - name: etcd
      startupProbe: null
      livenessProbe: null
      readinessProbe: {httpGet: {path: /health}, periodSeconds: 5}
