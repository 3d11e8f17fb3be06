//! Runs a machine's user data, checking what `kubeadm join` would check.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::fleet::Fleet;
use super::{Machine, kubeadm_server};
use crate::control_plane::access::Endpoint;
use crate::node_spec::{NodeSpec, ProviderId};
use crate::objects::{self, elements};

/// The group that kubeadm allows to ask for a kubelet's certificate.
const NODE_BOOTSTRAPPERS: &str = "system:bootstrappers:kubeadm:default-node-token";

/// Returns the Node to register, or why the join fails for now.
pub async fn join(
    fleet: &Fleet,
    machine: &Machine,
    user_data: &str,
    node: NodeSpec,
) -> Result<NodeSpec> {
    let Some(configuration) = join_configuration(user_data)? else {
        return Ok(node);
    };
    discover(
        &fleet.endpoint,
        &configuration["discovery"]["bootstrapToken"],
    )
    .await?;
    let node = register_as(&configuration["nodeRegistration"], node)?;
    if configuration["controlPlane"].is_object() {
        return kubeadm_server::join(fleet, machine, &configuration, node).await;
    }
    Ok(node)
}

fn join_configuration(user_data: &str) -> Result<Option<Value>> {
    if !user_data.starts_with("#cloud-config") {
        return Ok(None);
    }
    let cloud_config: Value = serde_saphyr::from_str(user_data)
        .ok()
        // The parser's own message would quote the text, token and all.
        .context("the cloud-config is not YAML")?;
    for file in elements(&cloud_config["write_files"]) {
        let mut content = file["content"].as_str().unwrap_or_default().to_owned();
        if matches!(file["encoding"].as_str(), Some("b64" | "base64")) {
            content =
                String::from_utf8_lossy(&BASE64_STANDARD.decode(content.trim())?).into_owned();
        }
        if content.contains("JoinConfiguration") {
            let documents = objects::parse(&content)
                .ok()
                .context("the JoinConfiguration is not YAML")?;
            return Ok(documents
                .into_iter()
                .find(|document| document["kind"] == "JoinConfiguration"));
        }
    }
    Ok(None)
}

async fn discover(endpoint: &Endpoint, discovery: &Value) -> Result<()> {
    // Compared, never dialled: user data cannot make the sandbox connect elsewhere.
    ensure!(
        discovery["apiServerEndpoint"] == endpoint.address.to_string(),
        "apiServerEndpoint is {}, but the API server is at {}",
        discovery["apiServerEndpoint"],
        endpoint.address
    );
    let pin = endpoint.authority.public_key_hash();
    ensure!(
        elements(&discovery["caCertHashes"]).any(|hash| *hash == pin),
        "caCertHashes lacks {pin}"
    );
    let token = discovery["token"]
        .as_str()
        .context("discovery has no bootstrap token")?;
    let (id, _) = token
        .split_once('.')
        .context("the bootstrap token is malformed")?;

    let cluster_info = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
    let cluster_info = endpoint.client(None)?.get(cluster_info).await?;
    ensure!(
        cluster_info["data"][format!("jws-kubeconfig-{id}")].is_string(),
        "cluster-info is not signed for token {id}"
    );
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let review = endpoint
        .client(Some(token))?
        .create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review)
        .await
        .with_context(|| format!("authenticating with token {id}"))?;
    let review: Value = serde_json::from_str(&review)?;
    ensure!(
        elements(&review["status"]["userInfo"]["groups"]).any(|group| group == NODE_BOOTSTRAPPERS),
        "token {id} is not in the group {NODE_BOOTSTRAPPERS}"
    );
    Ok(())
}

fn register_as(registration: &Value, mut node: NodeSpec) -> Result<NodeSpec> {
    if let Some(name) = registration["name"].as_str() {
        node.name = name.into();
    }
    node.taints
        .extend(elements(&registration["taints"]).cloned());
    let arguments = &registration["kubeletExtraArgs"];
    if let Some(id) = kubelet_argument(arguments, "provider-id") {
        node.provider_id = ProviderId::Other(id.into());
    }
    let labels = kubelet_argument(arguments, "node-labels").unwrap_or_default();
    for (key, value) in labels.split(',').filter_map(|label| label.split_once('=')) {
        ensure!(
            !key.starts_with("node-role.kubernetes.io/"),
            "the kubelet refuses to start with {key} in --node-labels"
        );
        node = node.label(key, value);
    }
    Ok(node)
}

/// The arguments are a map up to kubeadm's v1beta3, and a list from v1beta4.
fn kubelet_argument<'a>(arguments: &'a Value, name: &str) -> Option<&'a str> {
    let listed = elements(arguments).find(|argument| argument["name"] == name);
    listed
        .map_or(&arguments[name], |argument| &argument["value"])
        .as_str()
}
