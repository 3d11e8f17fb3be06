//! The cluster's ClusterConfiguration, from which a joining control-plane node takes the version of
//! its images.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Client, ResourceExt};
use noderepair_runtime::{ApiError, Collection, audit};
use serde_json::{Value, json};

use super::{BootstrapError, Result};

pub(super) const SOURCE: &str = "ConfigMap kube-system/kubeadm-config";
const NAME: &str = "kubeadm-config";
const KEY: &str = "ClusterConfiguration";
const VERSION: &str = "kubernetesVersion";
/// On the ConfigMap: the version that the operator last wrote, so that it undoes nobody else's.
const WRITTEN: &str = "noderepair.dev/kubernetes-version";

fn maps(client: &Client) -> Collection<ConfigMap> {
    Collection::within::<ConfigMap>(client, "kube-system")
}

/// The ConfigMap, and the mapping in it.
pub(super) async fn read(client: &Client) -> Result<(ConfigMap, Value)> {
    let found = find(client).await?;
    found.ok_or_else(|| BootstrapError::new(format!("{SOURCE} does not exist")))
}

/// The same, or `None` in a cluster that kubeadm did not make.
pub(super) async fn find(client: &Client) -> Result<Option<(ConfigMap, Value)>> {
    let map = maps(client).get(NAME).await;
    let map = map.map_err(|error| {
        BootstrapError::new(format!("cannot read {SOURCE}: {error}")).caused_by(&error)
    })?;
    let Some(map) = map else {
        return Ok(None);
    };
    let text = map.data.as_ref().and_then(|data| data.get(KEY));
    let configuration = text
        .and_then(|text| noderepair_api::yaml::document(text.as_bytes()).ok()?)
        .filter(Value::is_object)
        .ok_or_else(|| BootstrapError::new(format!("{SOURCE} has no readable {KEY}")))?;
    Ok(Some((map, configuration)))
}

/// The configured version, if it is the one that the operator wrote.
pub async fn written_version(client: &Client) -> Result<Option<String>> {
    let (map, configuration) = read(client).await?;
    let written = map.annotations().get(WRITTEN);
    Ok(written
        .filter(|written| configuration[VERSION] == **written)
        .cloned())
}

/// Keeps every other key. Comments are lost, as they are whenever kubeadm writes it.
pub async fn set_version(client: &Client, by: &str, version: &str) -> Result<()> {
    let (map, mut configuration) = read(client).await?;
    if configuration[VERSION] == version {
        return Ok(());
    }
    configuration[VERSION] = version.into();
    let patch = json!({
        "metadata": {"resourceVersion": map.resource_version(), "annotations": {WRITTEN: version}},
        "data": {KEY: super::cloud_config::yaml(&configuration)?},
    });
    let patched: Result<_, ApiError> = maps(client).patch(NAME, patch).await;
    audit(by, "set kubeadm's version", version, &patched);
    patched.map(drop).map_err(|error| {
        BootstrapError::new(format!("cannot set {VERSION} in {SOURCE}: {error}")).caused_by(&error)
    })
}
