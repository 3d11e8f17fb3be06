# What medik8s Node Health Check makes its repairs from. Needs the RBAC switch nodeHealthCheck, and
# an Active NodeSet that selects the nodes. See node-health-check.yaml and docs/operating.md.
apiVersion: noderepair.dev/v1alpha1
kind: NodeRepairTemplate
metadata:
  name: reboot-or-replace
spec:
  template:
    spec:
      steps: [Reboot, Replace]
