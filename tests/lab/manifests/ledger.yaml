apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ledger}
spec:
  selector: {matchLabels: {app: ledger}}
  template:
    metadata: {labels: {app: ledger}}
    spec:
      terminationGracePeriodSeconds: 2
      containers:
        - name: ledger
          image: lab.invalid/busybox:lab
          command: [sh, -c, 'while echo "$POD" >>/volume/ledger; do usleep 200000; done', ledger]
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: POD, value: $(NODE)/$(UID)}
          volumeMounts: [{name: volume, mountPath: /volume}]
      volumes: [{name: volume, hostPath: {path: /mnt/volume}}]
