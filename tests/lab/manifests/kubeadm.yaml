apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
patches: {directory: /etc/kubeadm/patches}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
controlPlaneEndpoint: 10.200.0.1:6443
imageRepository: lab.invalid
dns: {disabled: true}
proxy: {disabled: true}
# The timeouts are long because five hosts may share two busy cores.
etcd:
  local:
    imageTag: 3.4.16
    extraArgs:
      - {name: heartbeat-interval, value: "300"}
      - {name: election-timeout, value: "3000"}
apiServer:
  extraArgs:
    # It needs a newer etcd.
    - {name: feature-gates, value: WatchList=false}
controllerManager:
  extraArgs:
    - {name: node-monitor-grace-period, value: 40s}
    - {name: leader-elect-lease-duration, value: 30s}
    - {name: leader-elect-renew-deadline, value: 25s}
scheduler:
  extraArgs:
    - {name: leader-elect-lease-duration, value: 30s}
    - {name: leader-elect-renew-deadline, value: 25s}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
failSwapOn: false
oomScoreAdj: 0
# A mirror pod that the young API server refused is tried again only this often.
syncFrequency: 10s
resolvConf: ""
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
