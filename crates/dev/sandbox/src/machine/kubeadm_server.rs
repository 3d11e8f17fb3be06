//! What `kubeadm join --control-plane` does beyond a worker's join.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde_json::{Value, json};

use super::fleet::Fleet;
use super::{Machine, server};
use crate::node_spec::NodeSpec;
use crate::rest::tolerate;

const CERTIFICATES: &str = "/api/v1/namespaces/kube-system/secrets/kubeadm-certs";
const CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";

pub async fn join(
    fleet: &Fleet,
    machine: &Machine,
    configuration: &Value,
    node: NodeSpec,
) -> Result<NodeSpec> {
    download_certificates(fleet, configuration).await?;
    let config = tolerate(404, fleet.rest.get(CONFIG).await)?.unwrap_or_default();
    // One that does not parse is passed over, as by a kubeadm that no longer reads it.
    let status = config["data"]["ClusterStatus"].as_str();
    let status = status.and_then(|text| serde_saphyr::from_str::<Value>(text).ok());
    let status = status.filter(Value::is_object);
    if let Some(status) = status.as_ref().filter(|_| machine.0.member.get().is_none()) {
        check_endpoints(fleet, status)?;
    }
    let node = server::join(fleet, machine, node).await?;
    if let Some(mut status) = status {
        status["apiEndpoints"][&node.name] =
            json!({"advertiseAddress": machine.address(), "bindPort": 6443});
        let patch = json!({
            "metadata": {"resourceVersion": config["metadata"]["resourceVersion"]},
            "data": {"ClusterStatus": serde_saphyr::to_string(&status)?},
        });
        fleet.rest.merge(CONFIG, &patch).await?;
    }
    Ok(node)
}

/// Reads kubeadm-certs with the machine's own token, and opens it with the key in its user data.
async fn download_certificates(fleet: &Fleet, configuration: &Value) -> Result<()> {
    let token = configuration["discovery"]["bootstrapToken"]["token"].as_str();
    let secret = fleet.endpoint.client(token)?.get(CERTIFICATES).await?;
    let key = configuration["controlPlane"]["certificateKey"].as_str();
    let key = key
        .and_then(|key| UnboundKey::new(&AES_256_GCM, &hex::decode(key).ok()?).ok())
        .map(LessSafeKey::new)
        .context("certificateKey is not 64 hex digits")?;
    for (name, expected) in &fleet.installation.certificates {
        let sealed = secret["data"][name].as_str();
        let sealed = sealed.with_context(|| format!("kubeadm-certs lacks {name}"))?;
        let opened =
            open(&key, sealed).with_context(|| format!("certificateKey does not open {name}"))?;
        ensure!(
            opened == expected.as_bytes(),
            "{name} is not this cluster's"
        );
    }
    Ok(())
}

fn open(key: &LessSafeKey, base64: &str) -> Option<Vec<u8>> {
    let mut sealed = BASE64_STANDARD.decode(base64).ok()?;
    let (nonce, rest) = sealed.split_at_mut_checked(NONCE_LEN)?;
    let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
    Some(key.open_in_place(nonce, Aad::empty(), rest).ok()?.to_vec())
}

/// Before 1.22, kubeadm dials etcd on every endpoint that ClusterStatus lists.
fn check_endpoints(fleet: &Fleet, status: &Value) -> Result<()> {
    if fleet.installation.topology.external_etcd {
        return Ok(());
    }
    let lists = ["apiEndpoints", "apiendpoints"].map(|key| status[key].as_object());
    for (name, _) in lists.into_iter().flatten().flatten() {
        let machine = fleet.behind_node(name);
        let member = machine.as_ref().and_then(|it| it.0.member.get());
        ensure!(
            member.is_some_and(|it| it.is_running_voter()),
            "ClusterStatus lists {name}, whose etcd does not answer"
        );
    }
    Ok(())
}
