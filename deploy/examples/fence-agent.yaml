# Servers with IPMI. Needs the Secret agents, and the chart's value image.fenceAgents.
# See docs/fence-agents.md.
apiVersion: noderepair.dev/v1alpha1
kind: NodeSet
metadata:
  name: workers
spec:
  selector:
    matchLabels: {pool: workers}
  mode: Observe             # Active, once the plans look right
  provider:
    fenceAgent:
      secretRef: {name: agents}
  repair:
    steps: [PowerCycle]
    rebootTimeout: 15m      # servers are slow to start
