//! Installs the operator as the manual says, and finds its leader.

use std::env;

use anyhow::{Context, Result, ensure};

use crate::founding::PKI;
use crate::gateway;
use crate::lab::{Lab, eventually, text};
use crate::shell::{SOURCE, STATE, line, run};

pub async fn install(lab: &Lab) -> Result<()> {
    let deploy = format!("{SOURCE}/../../deploy");
    let (namespace, chart) = (
        format!("{deploy}/namespace.yaml"),
        format!("{deploy}/helm/noderepair"),
    );
    run(&["kubectl", "apply", "--server-side", "-f", &namespace]).await?;
    line(&format!(
        "kubectl -n noderepair create configmap trust --from-file={STATE}/cloud.crt"
    ))
    .await?;
    let values = format!("--values={SOURCE}/manifests/values.yaml");
    run(&[
        "helm",
        "install",
        "noderepair",
        &chart,
        "--namespace=noderepair",
        &values,
    ])
    .await?;

    let (token, endpoint) = (lab.cloud.token(), gateway::ENDPOINT);
    for secret in [
        format!("hcloud --from-literal=token={token} --from-literal=endpoint={endpoint}"),
        format!(
            "etcd --from-file={PKI}/etcd/ca.crt --from-file=tls.crt={PKI}/etcd/healthcheck-client.crt
             --from-file=tls.key={PKI}/etcd/healthcheck-client.key"
        ),
        format!(
            "certificates --from-file={PKI}/ca.crt --from-file={PKI}/ca.key
             --from-file={PKI}/sa.pub --from-file={PKI}/sa.key
             --from-file={PKI}/front-proxy-ca.crt --from-file={PKI}/front-proxy-ca.key
             --from-file=etcd-ca.crt={PKI}/etcd/ca.crt --from-file=etcd-ca.key={PKI}/etcd/ca.key"
        ),
    ] {
        line(&format!("kubectl -n noderepair create secret generic {secret}")).await?;
    }
    eventually("the sets are accepted", async || {
        lab.apply_file("nodesets.yaml").await
    })
    .await?;
    lab.at_full_strength().await?;
    runs_unprivileged_on_a_read_only_root(lab).await?;

    let trust = format!("SSL_CERT_FILE={STATE}/cloud.crt");
    print!(
        "{}",
        run(&["env", &trust, &env::var("LAB_OPERATOR")?, "check"]).await?
    );
    Ok(())
}

/// Asks the kernel, rather than the pod's spec.
async fn runs_unprivileged_on_a_read_only_root(lab: &Lab) -> Result<()> {
    let script = r#"for it in /proc/[0-9]*; do tr '\0' ' ' <"$it/cmdline" | grep -q '^/noderepair run ' && cd "$it"; done 2>/dev/null
        grep -E '^(Uid|CapEff)' status && awk '$5 == "/" {print $6}' mountinfo"#;
    let found = run(&["host", "run", &leader(lab).await?.node, "sh", "-c", script]).await?;
    let words: Vec<_> = found.split_whitespace().collect();
    ensure!(
        matches!(words[..], ["Uid:", "65532", "65532", _, _, "CapEff:", "0000000000000000", root] if root.starts_with("ro")),
        "the operator's process has: {found}"
    );
    Ok(())
}

/// The pod that holds the Lease.
#[derive(PartialEq)]
pub struct Leader {
    pub pod: String,
    pub node: String,
}

pub async fn leader(lab: &Lab) -> Result<Leader> {
    let lease = lab.get("lease", "noderepair/noderepair").await?;
    let holder = text(&lease, "/spec/holderIdentity").split_once('_');
    let (pod, _) = holder.context("nobody holds the Lease")?;
    let object = lab.get("pod", &format!("noderepair/{pod}")).await?;
    Ok(Leader {
        pod: pod.into(),
        node: text(&object, "/spec/nodeName").into(),
    })
}
