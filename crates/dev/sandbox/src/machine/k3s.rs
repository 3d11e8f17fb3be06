//! Runs user data that installs k3s, checking what a k3s server would check.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::fleet::Fleet;
use super::{Machine, server};
use crate::control_plane::etcd::url;
use crate::node_spec::{NodeSpec, ProviderId};
use crate::objects::elements;
use crate::rest::tolerate;

const CONFIG_PATH: &str = "/etc/rancher/k3s/config.yaml";

/// Returns the Node to register, or why the join fails for now.
pub async fn join(
    fleet: &Fleet,
    machine: &Machine,
    user_data: &str,
    mut node: NodeSpec,
) -> Result<NodeSpec> {
    if user_data.is_empty() {
        return Ok(identify(fleet, &Value::Null, node));
    }
    // The parser's own messages would quote the text, token and all.
    let yaml = |text| {
        serde_saphyr::from_str::<Value>(text)
            .ok()
            .context("the user data is not YAML")
    };
    let cloud_config = yaml(user_data)?;
    let file = elements(&cloud_config["write_files"]).find(|file| file["path"] == CONFIG_PATH);
    let config = file.and_then(|file| file["content"].as_str());
    let config = yaml(config.with_context(|| format!("the user data writes no {CONFIG_PATH}"))?)?;

    ensure!(
        config["cluster-init"].is_null(),
        "it would start a cluster of its own"
    );
    // Compared, never dialled: user data cannot make the sandbox connect elsewhere.
    let own_url = url(fleet.endpoint.address);
    ensure!(config["server"] == own_url, "server is not {own_url}");
    ensure!(
        config["token"] == fleet.installation.k3s_token,
        "the token is not this cluster's"
    );
    if let Some(name) = config["node-name"].as_str() {
        node.name = name.into();
    }
    let password = format!(
        "/api/v1/namespaces/kube-system/secrets/{}.node-password.k3s",
        node.name
    );
    ensure!(
        tolerate(404, fleet.rest.get(&password).await)?.is_none(),
        "the node password of {} is another machine's",
        node.name
    );
    let node = identify(fleet, &config, node);
    let mut words = elements(&cloud_config["runcmd"])
        .flat_map(elements)
        .filter_map(Value::as_str);
    if words.any(|script| script.ends_with(" server")) {
        return server::join(fleet, machine, node).await;
    }
    Ok(node)
}

/// k3s's own cloud controller names the Node, unless the config makes way for the cloud's.
fn identify(fleet: &Fleet, config: &Value, mut node: NodeSpec) -> NodeSpec {
    let arguments = &config["kubelet-arg"];
    let external = elements(arguments)
        .chain([arguments])
        .filter_map(Value::as_str)
        .any(|argument| argument.trim_start_matches('-') == "cloud-provider=external");
    let makes_way = external || config["disable-cloud-controller"] == true;
    if fleet.k3s_provider_ids.load(Ordering::Relaxed) && !makes_way {
        node.provider_id = ProviderId::K3s;
    }
    node
}
