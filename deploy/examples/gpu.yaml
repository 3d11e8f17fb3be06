# One condition, and two cures: a GPU that has hung is rebooted, and one that is broken is replaced.
# The condition and its reasons are those of AWS's node monitoring agent.
apiVersion: noderepair.dev/v1alpha1
kind: NodeSet
metadata: {name: gpu}
spec:
  selector: {matchLabels: {pool: gpu}}
  mode: Observe
  provider:
    aws: {region: eu-central-1}
  health:
    conditions:
      - {type: Ready, statuses: ["False", "Unknown"], for: 5m}
      - type: AcceleratedHardwareReady
        statuses: ["False"]
        reasons: [NvidiaXID119Error, NvidiaXID120Error]                          # its firmware has hung
        for: 1m
        steps: [Reboot, Replace]
      - type: AcceleratedHardwareReady
        statuses: ["False"]
        reasons: [NvidiaXID64Error, NvidiaXID79Error, NvidiaDoubleBitError]      # bad memory, or off the bus
        for: 1m
        steps: [Replace]
  repair:
    evidence: true          # needs the RBAC switch evidence
  cleanup:
    keepFailedFor: 24h
