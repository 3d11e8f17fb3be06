# Prometheus rules for one cluster. Each has a runbook in docs/alerts.md.
# Every replica serves the same gauges, hence max.
groups:
  - name: noderepair
    rules:
      - alert: NodeRepairNoLeader
        expr: (max(noderepair_leader) or vector(0)) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No noderepair replica leads, so no node is repaired."
      - alert: NodeRepairReplicaNotReady
        expr: noderepair_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A noderepair replica cannot keep its watches current."
      - alert: NodeRepairBreakerOpen
        expr: max(noderepair_breakers_open) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Too many nodes are unhealthy, so automatic repairs have stopped."
      - alert: NodeRepairStalled
        expr: max by (reason) (noderepair_repairs_stalled) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A repair needs a person: {{ $labels.reason }}."
      - alert: NodeRepairBlocked
        expr: max by (reason) (noderepair_repairs_blocked{reason!~"Paused|Held|ConcurrencyLimit|OutsideWindow"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Repairs have been held back for 30 minutes: {{ $labels.reason }}."
      - alert: NodeRepairNodeSetStalled
        expr: max by (reason) (noderepair_nodesets_stalled) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A NodeSet needs a person: {{ $labels.reason }}."
      - alert: NodeRepairNodesUnhealthy
        expr: max(noderepair_unhealthy_nodes) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Some node has been unhealthy throughout the last hour."
      - alert: NodeRepairCloudErrors
        expr: >-
          sum(rate(noderepair_cloud_calls_total{result=~"error|no_answer|throttled"}[15m]))
          / sum(rate(noderepair_cloud_calls_total[15m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most calls to the provider fail."
      - alert: NodeRepairLeakedMachines
        expr: max(noderepair_leaked_machines) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Machines exist that belong to no Node, launch or repair."
      - alert: NodeRepairPaused
        expr: max(noderepair_paused) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "The whole cluster has been paused for four hours."
