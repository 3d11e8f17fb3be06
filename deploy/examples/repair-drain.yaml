# Empties a node, which needs no NodeSet. `noderepair cancel drain-my-node` uncordons it.
apiVersion: noderepair.dev/v1alpha1
kind: NodeRepair
metadata:
  name: drain-my-node
spec:
  nodeName: my-node
  steps: [Drain]
