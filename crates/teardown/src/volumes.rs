//! Volumes that only one machine, or one zone, can reach.

use k8s_openapi::api::core::v1::{NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::{Client, ResourceExt};
use noderepair_api::{LocalVolume, Target};
use noderepair_runtime::{ApiError, Collection, audit};

pub async fn local_to(client: &Client, target: &Target) -> Result<Vec<LocalVolume>, ApiError> {
    let volumes = list(client).await?;
    let mut local = Vec::new();
    for volume in volumes.iter().filter_map(|it| as_local(it, target)) {
        if !is_purged(client, &volume, target).await? {
            local.push(volume);
        }
    }
    Ok(local)
}

/// A volume still says Bound for a moment after a purge has deleted its OSD's claim.
async fn is_purged(
    client: &Client,
    volume: &LocalVolume,
    target: &Target,
) -> Result<bool, ApiError> {
    let (name, uid) = (&volume.claim_name, Some(&volume.claim_uid));
    if !target.osds.iter().any(|osd| osd.claims.get(name) == uid) {
        return Ok(false);
    }
    let claims = Collection::within::<PersistentVolumeClaim>(client, &volume.claim_namespace);
    let claim: Option<PersistentVolumeClaim> = claims.get(name).await?;
    Ok(claim.is_none_or(|it| it.metadata.uid.as_ref() != uid))
}

pub async fn pinned_to(client: &Client, place: &str) -> Result<Vec<String>, ApiError> {
    let volumes = list(client).await?;
    let pinned = volumes.iter().filter(|volume| is_pinned_to(volume, place));
    Ok(pinned.map(ResourceExt::name_any).collect())
}

async fn list(client: &Client) -> Result<Vec<PersistentVolume>, ApiError> {
    Collection::all::<PersistentVolume>(client).list().await
}

fn is_pinned_to(volume: &PersistentVolume, place: &str) -> bool {
    is_bound_and_pinned(volume, |key, value| names_a_place(key) && value == place)
}

/// Each CSI driver has keys of its own, such as `topology.ebs.csi.aws.com/zone`.
fn names_a_place(key: &str) -> bool {
    let ends = ["/zone", "/region", "/location"];
    ends.iter().any(|end| key.ends_with(end))
}

/// Whether every way to satisfy the volume's node affinity needs a label that `such` accepts.
fn is_bound_and_pinned(volume: &PersistentVolume, such: impl Fn(&str, &str) -> bool) -> bool {
    let affinity = || volume.spec.as_ref()?.node_affinity.as_ref();
    let required = affinity().and_then(|it| it.required.as_ref());
    let terms = required.map_or(&[][..], |it| &it.node_selector_terms);
    let pins = |term: &NodeSelectorTerm| {
        let requirements = term.match_expressions.iter().chain(&term.match_fields);
        requirements.flatten().any(|requirement| {
            let values = requirement.values.as_deref().unwrap_or_default();
            requirement.operator == "In"
                && !values.is_empty()
                && values.iter().all(|value| such(&requirement.key, value))
        })
    };
    let phase = volume.status.as_ref().and_then(|it| it.phase.as_deref());
    phase == Some("Bound") && !terms.is_empty() && terms.iter().all(pins)
}

/// Goes by node affinity rather than by the volume's type, so that it covers `local`, `hostPath`,
/// and CSI drivers such as TopoLVM and OpenEBS, each of which names the node under a key of its own.
fn as_local(volume: &PersistentVolume, target: &Target) -> Option<LocalVolume> {
    let is_this_node = |key: &str, value: &str| {
        !names_a_place(key) && (value == target.node_name || value == target.hostname)
    };
    let claim = volume.spec.as_ref()?.claim_ref.as_ref();
    let claim = claim.filter(|_| is_bound_and_pinned(volume, is_this_node))?;
    Some(LocalVolume {
        name: volume.name_any(),
        claim_namespace: claim.namespace.clone()?,
        claim_name: claim.name.clone()?,
        claim_uid: claim.uid.clone().unwrap_or_default(),
    })
}

/// Deletes the claims, and the unschedulable pods that wait on them: a StatefulSet makes a new claim
/// when it makes a new pod.
pub async fn discard_claims(
    client: &Client,
    by: &str,
    volumes: &[LocalVolume],
) -> Result<(), ApiError> {
    for volume in volumes {
        let (namespace, name) = (&volume.claim_namespace, &volume.claim_name);
        let claims = Collection::within::<PersistentVolumeClaim>(client, namespace);
        let claim: Option<PersistentVolumeClaim> = claims.get(name).await?;
        // A claim of the same name but another UID is the new one, and its pod is welcome.
        if claim.is_some_and(|claim| claim.metadata.uid.as_ref() != Some(&volume.claim_uid)) {
            continue;
        }
        let pods = Collection::<Pod>::within::<Pod>(client, namespace).fields("spec.nodeName=");
        let unscheduled = pods.list().await?;
        let deleted = claims.delete(name, &volume.claim_uid, None).await;
        audit(by, "delete claim", &format!("{namespace}/{name}"), &deleted);
        deleted?;
        let waits = |pod: &&Pod| !pod.owner_references().is_empty() && uses(pod, name);
        for pod in unscheduled.iter().filter(waits) {
            let (pod, uid) = (pod.name_any(), pod.uid().unwrap_or_default());
            let deleted = pods.delete(&pod, &uid, None).await;
            audit(by, "delete pod", &format!("{namespace}/{pod}"), &deleted);
            deleted?;
        }
    }
    Ok(())
}

fn uses(pod: &Pod, claim: &str) -> bool {
    let volumes = pod.spec.iter().flat_map(|spec| &spec.volumes);
    volumes
        .flatten()
        .filter_map(|volume| volume.persistent_volume_claim.as_ref())
        .any(|source| source.claim_name == claim)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn volume(key: &str, values: &[&str], phase: &str) -> PersistentVolume {
        serde_json::from_value(json!({
            "metadata": {"name": "v"},
            "spec": {
                "claimRef": {"namespace": "ns", "name": "c", "uid": "u"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]}},
            },
            "status": {"phase": phase},
        })).unwrap()
    }

    #[test]
    fn a_volume_is_pinned_when_it_is_bound_and_only_this_place_can_reach_it() {
        for (key, values, phase, pinned) in [
            ("topology.ebs.csi.aws.com/zone", &["a"][..], "Bound", true),
            ("csi.hetzner.cloud/location", &["a"], "Bound", true),
            ("topology.kubernetes.io/zone", &["a", "b"], "Bound", false),
            ("topology.kubernetes.io/zone", &["a"], "Released", false),
            ("kubernetes.io/hostname", &["a"], "Bound", false),
        ] {
            assert_eq!(
                is_pinned_to(&volume(key, values, phase), "a"),
                pinned,
                "{key} {values:?}"
            );
        }
    }

    fn is_local(key: &str, values: &[&str], phase: &str) -> bool {
        let target = Target {
            node_name: "a.example".into(),
            hostname: "a".into(),
            ..Target::default()
        };
        as_local(&volume(key, values, phase), &target).is_some()
    }

    #[test]
    fn a_volume_is_local_when_it_is_bound_and_only_this_node_can_reach_it() {
        assert!(is_local("kubernetes.io/hostname", &["a"], "Bound"));
        assert!(is_local(
            "topology.topolvm.io/node",
            &["a.example"],
            "Bound"
        ));
        assert!(!is_local("kubernetes.io/hostname", &["a"], "Available"));
        assert!(!is_local("kubernetes.io/hostname", &["a", "b"], "Bound"));
        assert!(!is_local("topology.kubernetes.io/zone", &["a"], "Bound"));
    }
}
