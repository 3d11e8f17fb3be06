//! A CSI attacher, which carries out what the real attach/detach controller decides.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::fleet::Fleet;
use crate::manifests::CSI_DRIVER;
const FINALIZER: &str = "external-attacher/csi-sandbox-noderepair-dev";
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub fn driver() -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSIDriver",
        "metadata": {"name": CSI_DRIVER},
        "spec": {"attachRequired": true},
    })
}

pub async fn attach_and_detach(fleet: &Fleet) {
    loop {
        for attachment in fleet.view.attachments.all(CSI_DRIVER) {
            let _ = advance(fleet, &attachment).await;
        }
        let _ = tokio::time::timeout(RETRY_PAUSE, fleet.view.attachments_changed.notified()).await;
    }
}

async fn advance(fleet: &Fleet, attachment: &VolumeAttachment) -> Result<()> {
    let path = format!(
        "/apis/storage.k8s.io/v1/volumeattachments/{}",
        attachment.name_any()
    );
    let version = attachment.resource_version();
    let finalizers =
        |list: &[&str]| json!({"metadata": {"resourceVersion": version, "finalizers": list}});
    if attachment.metadata.deletion_timestamp.is_some() {
        let machine = fleet.behind_node(&attachment.spec.node_name);
        if !machine.is_some_and(|it| it.read(|state| state.detach_stalled && !state.deleted)) {
            fleet.rest.merge(&path, &finalizers(&[])).await?;
        }
    } else if attachment.finalizers().is_empty() {
        fleet.rest.merge(&path, &finalizers(&[FINALIZER])).await?;
    } else if !attachment
        .status
        .as_ref()
        .is_some_and(|status| status.attached)
    {
        let patch = json!({"metadata": {"resourceVersion": version}, "status": {"attached": true}});
        fleet.rest.merge(&format!("{path}/status"), &patch).await?;
    }
    Ok(())
}
