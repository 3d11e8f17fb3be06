image: {repository: lab.invalid/noderepair, tag: lab, pullPolicy: Never}
rbac: {bootstrap: true, controlPlane: true, surge: true}
rebootPods: {enabled: true}
rebootRequired: {enabled: true}
# So that one host can have both etcd's leader and the operator's.
nodeSelector: {pool: control-plane}
