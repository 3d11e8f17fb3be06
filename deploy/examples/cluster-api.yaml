# Workers that Cluster API manages from another cluster. Needs the Secret management, and the
# chart's value rebootPods.enabled. See docs/cluster-api.md.
apiVersion: noderepair.dev/v1alpha1
kind: NodeSet
metadata:
  name: workers
spec:
  selector:
    matchLabels: {pool: workers}
  mode: Observe             # Active, once the plans look right
  provider:
    clusterApi:
      secretRef: {name: management}
      namespace: prod
  repair:
    softReboot: Pod
