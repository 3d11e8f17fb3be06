# Has medik8s Node Health Check open repairs from repair-template.yaml. See docs/operating.md.
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: workers
spec:
  selector:
    matchLabels: {pool: workers}
  minHealthy: 51%
  unhealthyConditions:
    - {type: Ready, status: "False", duration: 5m}
    - {type: Ready, status: Unknown, duration: 5m}
  # A plain remediationTemplate is timed out after 30 minutes, which one drain may take, and no other
  # repair follows. Only an entry of this list can be given longer.
  escalatingRemediations:
    - order: 1
      timeout: 24h
      remediationTemplate:
        apiVersion: noderepair.dev/v1alpha1
        kind: NodeRepairTemplate
        name: reboot-or-replace
