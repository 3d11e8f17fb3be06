//! Builds the cluster with kubeadm, as a person would before installing the operator.

use std::fs;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use noderepair_sandbox::{Cloud, NodeSpec};
use serde_json::json;

use crate::balancer;
use crate::hosts::file_on;
use crate::shell::{SOURCE, STATE, line};

pub const CONTROL_PLANE: [&str; 3] = ["cp-1", "cp-2", "cp-3"];
pub const WORKERS: [&str; 2] = ["worker-1", "worker-2"];
/// A copy of the first host's, which outlives that host.
pub const PKI: &str = "/run/lab/pki";
const CONFIG: &str = "/etc/kubeadm/config.yaml";

pub async fn found(cloud: &Cloud) -> Result<()> {
    for name in CONTROL_PLANE.into_iter().chain(WORKERS) {
        cloud.add_server(NodeSpec::new(name))?;
    }
    let [first, others @ ..] = CONTROL_PLANE;
    fs::copy(
        format!("{SOURCE}/manifests/kubeadm.yaml"),
        file_on(first, CONFIG),
    )?;
    let printed = line(&format!(
        "host run {first} kubeadm init --config {CONFIG} --upload-certs"
    ))
    .await?;
    let kubernetes = file_on(first, "/etc/kubernetes");
    line(&format!(
        "cp -r {kubernetes}/admin.conf {kubernetes}/pki {STATE}"
    ))
    .await?;

    let after = |flag: &str| {
        let mut words = printed.split_whitespace().skip_while(|it| *it != flag);
        words
            .nth(1)
            .with_context(|| format!("kubeadm printed no {flag}"))
    };
    let worker = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "JoinConfiguration",
        "discovery": {"bootstrapToken": {
            "apiServerEndpoint": balancer::ENDPOINT,
            "token": after("--token")?,
            "caCertHashes": [after("--discovery-token-ca-cert-hash")?],
        }},
        "patches": {"directory": "/etc/kubeadm/patches"},
    });
    let mut server = worker.clone();
    server["controlPlane"] = json!({"certificateKey": after("--certificate-key")?});
    let join = async |name: &str, configuration: String| {
        fs::write(file_on(name, CONFIG), configuration)?;
        line(&format!("host run {name} kubeadm join --config {CONFIG}")).await
    };
    try_join_all(WORKERS.map(|name| join(name, worker.to_string()))).await?;
    // A join finds etcd through this pod.
    line(&format!(
        "kubectl -n kube-system wait --for=create --timeout=5m pod/etcd-{first}"
    ))
    .await?;
    for name in others {
        join(name, server.to_string()).await?;
    }
    // What this upload leaves behind must not help the joins that the operator arranges.
    line(&format!(
        "host run {first} kubeadm token delete {}",
        after("--token")?
    ))
    .await?;
    line("kubectl -n kube-system delete secret/kubeadm-certs role/kubeadm:kubeadm-certs rolebinding/kubeadm:kubeadm-certs").await?;
    Ok(())
}
