# Acts on the conditions of node-problem-detector's default kernel monitor, which you install yourself.
apiVersion: noderepair.dev/v1alpha1
kind: NodeSet
metadata: {name: node-problem-detector}
spec:
  selector: {matchLabels: {pool: monitored}}
  mode: Observe
  provider:
    hetzner: {secretRef: {name: hcloud}}
  health:
    conditions:
      - {type: Ready, statuses: ["False", "Unknown"], for: 5m}
      - {type: KernelDeadlock, statuses: ["True"], for: 1m, steps: [Reboot]}
      # A disk that has gone read-only needs a person, so the node is only emptied.
      - {type: ReadonlyFilesystem, statuses: ["True"], reasons: [FilesystemIsReadOnly], for: 1m, steps: [Drain]}
  repair:
    evidence: true          # needs the RBAC switch evidence
