# Takes every branch of the chart that the default values do not.
image:
  repository: registry.example/noderepair
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
imagePullSecrets: [{name: registry}]
crds: {install: false}
rbac:
  bootstrap: true
  controlPlane: true
  k3s: true
  discardVolumes: true
  ceph: true
  cephNamespaces: [rook-ceph, rook-ceph-archive]
  nodeHealthCheck: true
  hooks: true
  surge: true
  evidence: true
  clusterApi: true
rebootPods: {enabled: true, namespace: reboots}
rebootRequired: {enabled: true}
serviceAccount:
  annotations: {example.com/role: repairs}
etcd: {certDir: /etcd}
logFormat: json
port: 9090
extraArgs: [--lease-duration=30s]
extraEnv:
  - {name: KUBERNETES_SERVICE_HOST, value: api.example}
  - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
extraVolumes: [{name: etcd, secret: {secretName: etcd-client}}]
extraVolumeMounts: [{name: etcd, mountPath: /etcd, readOnly: true}]
hostNetwork: true
dnsPolicy: Default
podAnnotations: {example.com/scrape: "true"}
podLabels: {team: platform}
monitoring:
  podMonitor: true
  rules: true
  dashboard: true
  labels: {release: prometheus}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]
commonLabels: {owner: sre, team: everyone}
extraContainers: [{name: webhook, image: registry.example/webhook}]
extraObjects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}]
enabled: true
global: {cluster: prod}
