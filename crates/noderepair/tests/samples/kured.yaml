apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kured, namespace: kube-system}
spec:
  template:
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      containers:
        - name: kured
          image: registry.example/kured:1.23.0
          command: [/usr/bin/kured]
          args:
            - --ds-name=kured
            - --reboot-sentinel=/sentinel/reboot-required
            - --reboot-days=sat,su
            - --start-time
            - 10pm
            - --end-time=04:00
            - --concurrency=2
            - --drain-timeout=20m
            - --force-reboot
            - --prometheus-url=http://prometheus.monitoring:9090
            - --notify-url=slack://not-to-be-shown
            - --lock-release-delay=30m
          env:
            - {name: KURED_NODE_ID, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: KURED_TIME_ZONE, value: Europe/Berlin}
