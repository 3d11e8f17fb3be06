apiVersion: apps/v1
kind: Deployment
metadata: {name: served}
spec:
  replicas: 1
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
