//! How a launched machine becomes a Node.

use std::collections::BTreeMap;

use kube::KubeSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use crate::SecretRef;

/// How a new machine joins the cluster. Set exactly one field.
#[apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("[has(self.kubeadm), has(self.k3s), has(self.custom)].exists_one(set, set)")
    .message("bootstrap must set exactly one of: kubeadm, k3s, custom"))]
pub struct Bootstrap {
    /// Runs `kubeadm join` through cloud-init, with a short-lived token made for that machine.
    /// The API server's address and CA come from the ConfigMap kube-public/cluster-info.
    /// `kubeadm: {}` is enough for an image that has kubeadm, the kubelet and a container runtime.
    pub kubeadm: Option<KubeadmBootstrap>,
    /// Installs k3s through cloud-init and joins as an agent, or as a server if the role is
    /// ControlPlane. It never starts a new cluster.
    pub k3s: Option<K3sBootstrap>,
    /// Hands the machine your own user data, with each `@KUBERNETES_VERSION@` replaced by
    /// `template.version`.
    pub custom: Option<CustomBootstrap>,
}

/// Joining with kubeadm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeadmBootstrap {
    /// Shell commands to run as root before the join, in order, each in its own `sh -e`. If one
    /// fails, the rest are skipped and the machine does not join. `KUBERNETES_VERSION` is exported.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 16384)))]
    pub pre_join_commands: Vec<String>,
    /// Extra kubelet flags, named without their dashes, such as `cloud-provider: external`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = {
        "type": "string",
        "maxLength": 4096,
    }))]
    #[x_kube(validation = Rule::new("self.all(flag, flag.matches('^[a-z][-a-z0-9]{0,127}$'))")
        .message("kubeletExtraArgs must name flags without leading dashes, such as max-pods"))]
    #[x_kube(validation = Rule::new("!('hostname-override' in self)")
        .message("kubeletExtraArgs must not set hostname-override: a Node takes its machine's name"))]
    pub kubelet_extra_args: BTreeMap<String, String>,
    /// Needed for the role ControlPlane: a Secret in the operator's namespace with the keys
    /// `ca.crt`, `ca.key`, `front-proxy-ca.crt`, `front-proxy-ca.key`, `sa.pub`, `sa.key`,
    /// `etcd-ca.crt` and `etcd-ca.key`. With an external etcd, `external-etcd-ca.crt`,
    /// `external-etcd.crt` and `external-etcd.key` take the place of the last two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificates_secret_ref: Option<SecretRef>,
}

/// Joining with k3s.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct K3sBootstrap {
    /// A Secret in the operator's namespace with the keys `url`, such as
    /// `https://k3s.example:6443`, and `token`. Servers need the server token.
    pub secret_ref: SecretRef,
    /// More of k3s's `config.yaml`, as YAML text. It must not set `cluster-init`,
    /// `cluster-reset`, `server`, `token`, `token-file`, `node-name` or `with-node-id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16384))]
    #[x_kube(validation = Rule::new("!self.matches('(?m)^ *cluster-(init|reset)')")
        .message("config must not set cluster-init or cluster-reset: a new machine always joins"))]
    pub config: Option<String>,
    /// Shell commands to run as root before the join, in order, each in its own `sh -e`. If one
    /// fails, the rest are skipped and the machine does not join. `KUBERNETES_VERSION` is exported.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 16384)))]
    pub pre_join_commands: Vec<String>,
}

/// Your own user data. Set exactly one field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.userData) != has(self.userDataSecretRef)")
    .message("custom must set exactly one of: userData, userDataSecretRef"))]
pub struct CustomBootstrap {
    /// The user data. Anyone who can read the NodeSet can read it, so keep join tokens in
    /// `userDataSecretRef`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 65536))]
    pub user_data: Option<String>,
    /// A Secret in the operator's namespace whose key `userData` holds the user data. It is read
    /// at each launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_data_secret_ref: Option<SecretRef>,
}
