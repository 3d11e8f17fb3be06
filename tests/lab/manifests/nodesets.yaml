apiVersion: noderepair.dev/v1alpha1
kind: NodeSet
metadata: {name: workers}
spec:
  selector: {matchLabels: {pool: workers}}
  mode: Active
  replicas: 2
  provider:
    hetzner:
      secretRef: {name: hcloud}
      server: {type: cx33, image: debian-12}
  health:
    conditions: [{type: Ready, statuses: ["False", "Unknown"], for: 15s}]
    newNodeGrace: 30s
    stableFor: 5s
  # A Reboot would mend a power cut, and one scenario may break what another launched.
  repair: {steps: [Replace], relapseWindow: 1s}
  limits: {cooldown: 10s}
  template:
    labels: {pool: workers}
    locations: [fsn1]
    taints: [{key: lab, effect: PreferNoSchedule}]
    bootstrap:
      kubeadm:
        kubeletExtraArgs: {max-pods: "50"}
---
apiVersion: noderepair.dev/v1alpha1
kind: NodeSet
metadata: {name: control-plane}
spec:
  selector: {matchLabels: {pool: control-plane}}
  mode: Active
  replicas: 3
  provider:
    hetzner:
      secretRef: {name: hcloud}
      server: {type: cx33, image: debian-12}
  health:
    conditions: [{type: Ready, statuses: ["False", "Unknown"], for: 15s}]
    newNodeGrace: 30s
    stableFor: 5s
  repair: {steps: [Replace], relapseWindow: 1s}
  limits: {cooldown: 10s}
  template:
    role: ControlPlane
    labels: {pool: control-plane}
    locations: [fsn1]
    bootstrap:
      kubeadm:
        certificatesSecretRef: {name: certificates}
        preJoinCommands:
          - "echo 'patches: {directory: /etc/kubeadm/patches}' >>/run/kubeadm/join.yaml"
