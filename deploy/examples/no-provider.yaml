# Any cluster with systemd, with no credentials. Needs the chart's switches rebootPods and
# rebootRequired. See docs/maintenance.md.
apiVersion: noderepair.dev/v1alpha1
kind: NodeSet
metadata: {name: no-provider}
spec:
  selector:
    matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]
  mode: Observe             # Active, once the plans look right
  repair:
    softReboot: Pod
  maintenance:
    windows: [{days: [Sat, Sun], start: "22:00", duration: 6h, timeZone: Europe/Berlin}]
    conditions: [{type: RebootRequired, statuses: ["True"], steps: [Reboot]}]
