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
