image: {repository: lab.invalid/noderepair, tag: lab, pullPolicy: Never}
rbac: {bootstrap: true, controlPlane: true, surge: true}
rebootPods: {enabled: true}
rebootRequired: {enabled: true}
# So that one host can have both etcd's leader and the operator's.
nodeSelector: {pool: control-plane}
# The emulated cloud's certificate takes the place of the image's public roots.
extraEnv: [{name: SSL_CERT_FILE, value: /trust/cloud.crt}]
extraVolumes: [{name: trust, configMap: {name: trust}}]
extraVolumeMounts: [{name: trust, mountPath: /trust}]
