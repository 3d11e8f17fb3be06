# A released chart names its image. In a checkout, build one from deploy/Dockerfile and name it here:
# the default is at a host that cannot exist, so that nobody else's image is ever pulled.
image:
  repository: registry.invalid/noderepair
  tag: ""                 # the chart's appVersion if empty
  digest: ""              # takes the place of the tag
  pullPolicy: IfNotPresent
  fenceAgents: false      # for provider.fenceAgent: the larger image, whose tag ends in -fence-agents
imagePullSecrets: []

# The kinds are upgraded with the release, and kept when it is uninstalled.
crds:
  install: true

# Has the API server warn of unfinished repairs when the operator is deleted. Left out before Kubernetes 1.30.
uninstallWarning: true

# With all of these off, the operator can drain, reboot, fence, remove and replace workers whose
# machines join by custom user data or through a group.
rbac:
  bootstrap: false        # kubeadm join tokens; this reaches every Secret in kube-system
  controlPlane: false     # kubeadm's certificate upload and its configuration
  k3s: false              # node passwords; this reaches every Secret in kube-system
  discardVolumes: false   # cleanup.localVolumes: Discard, which deletes claims
  ceph: false             # Rook's toolbox, Deployments and CephClusters
  cephNamespaces: [rook-ceph]
  nodeHealthCheck: false  # lets medik8s Node Health Check open NodeRepairs
  hooks: false            # Jobs made from the CronJobs in the release's namespace
  surge: false            # repair.drain.surge, which relabels pods
  evidence: false         # repair.evidence, which is saved in Secrets
  clusterApi: false       # provider.clusterApi with no secretRef, which deletes Machines in this cluster

# For repair.softReboot: Pod. Makes a namespace at the Pod Security level privileged, and lets the
# operator create pods there. Such a pod can become root on any node.
rebootPods:
  enabled: false
  namespace: noderepair-reboot

# A DaemonSet in that namespace, which sets the Node condition RebootRequired. Needs Kubernetes 1.30.
rebootRequired:
  enabled: false

serviceAccount:
  annotations: {}

# etcd's client credentials, for repairs of the control plane.
etcd:
  secret: etcd            # in the release's namespace
  certDir: ""             # a folder from extraVolumeMounts, in place of the Secret

# The repairs that the operator opened are kept after they end, for `noderepair history`.
history:
  age: 720h               # 30 days
  count: 500              # only the latest this many

replicas: 2
logFormat: text
port: 8080                # probes and metrics
extraArgs: []
# Without kube-proxy, set KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT here.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# Beside the operator, such as the service of the webhook provider.
extraContainers: []
# Installed as they are, such as NodeSets or an ExternalSecret.
extraObjects: []
# On the objects that the chart makes and on the operator's pods, but not on the CRDs.
commonLabels: {}

# Enough for 5,000 nodes; see docs/performance.md.
resources:
  requests:
    cpu: 10m
    memory: 64Mi

# Pod Security allows the host's network only at the level privileged.
hostNetwork: false
dnsPolicy: ClusterFirst
priorityClassName: system-cluster-critical
podAnnotations: {}
podLabels: {}
# Added to the rule that keeps the replicas apart. A podAntiAffinity takes its place.
affinity: {}
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}

monitoring:
  podMonitor: false       # needs the Prometheus Operator
  rules: false            # needs the Prometheus Operator
  dashboard: false        # a ConfigMap for Grafana's sidecar
  labels: {}              # on each of those, for your selectors
