# Timers are seconds here so that the demo is short. The defaults are minutes.
apiVersion: noderepair.dev/v1alpha1
kind: NodeSet
metadata:
  name: workers
spec:
  selector:
    matchLabels: {pool: workers}
  mode: Active
  provider:
    hetzner:
      secretRef: {name: hcloud}
      server: {type: cx33, image: ubuntu-24.04}
  health:
    conditions:
      - {type: Ready, statuses: ["False", "Unknown"], for: 3s}
    newNodeGrace: 0s
    stableFor: 2s
  repair:
    steps: [Reboot, Replace]
    rebootTimeout: 12s
    joinTimeout: 60s
    relapseWindow: 30s
  limits:
    cooldown: 5s
  template:
    labels: {pool: workers}
    locations: [fsn1]
    bootstrap:
      kubeadm: {}
