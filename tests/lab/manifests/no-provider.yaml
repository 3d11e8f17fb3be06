apiVersion: noderepair.dev/v1alpha1
kind: NodeSet
metadata: {name: all}
spec:
  selector: {matchExpressions: [{key: pool, operator: Exists}]}
  mode: Active
  health: {newNodeGrace: 30s, stableFor: 10s}
  repair: {softReboot: Pod}
  limits: {cooldown: 10s}
  maintenance:
    conditions: [{type: RebootRequired, statuses: ["True"]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: served}
spec:
  replicas: 2
  selector: {matchLabels: {app: served}}
  template:
    metadata: {labels: {app: served}}
    spec:
      # httpd ignores SIGTERM, so it serves this long after its eviction, as a preStop pause would have it.
      terminationGracePeriodSeconds: 10
      containers:
        - name: web
          image: lab.invalid/busybox:lab
          command: [httpd, -f, -p, "8080", -h, /etc]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2, timeoutSeconds: 10}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: served}
spec:
  minAvailable: 1
  selector: {matchLabels: {app: served}}
