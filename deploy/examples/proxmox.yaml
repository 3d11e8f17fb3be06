# Workers on Proxmox VE that join with kubeadm. Needs the Secret pve, and the RBAC switch bootstrap.
# See docs/proxmox.md.
apiVersion: noderepair.dev/v1alpha1
kind: NodeSet
metadata:
  name: workers
spec:
  selector:
    matchLabels: {pool: workers}
  mode: Observe             # Active, once the plans look right
  provider:
    proxmox:
      secretRef: {name: pve}
      server:
        template: k8s-node  # with cloud-init, containerd, the kubelet and kubeadm
        pool: kubernetes
  template:
    labels: {pool: workers}
    locations: [pve1, pve2, pve3]
    bootstrap:
      kubeadm: {}
