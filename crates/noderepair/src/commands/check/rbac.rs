//! Whether the operator has the rights that the sets call for.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::ResourceExt;
use noderepair_api::{CephClusterNodes, CephPolicy, LocalVolumePolicy, NodeSetSpec, SoftReboot};
use noderepair_runtime::{ApiError, Collection};
use noderepair_teardown::longhorn;
use serde_json::{Value, json};

use super::grants::{self, Right};
use super::{Report, Session, Snapshot};

pub struct Identity {
    user: String,
    groups: Vec<String>,
}

impl Identity {
    pub fn user(name: &str) -> Self {
        Self {
            user: name.into(),
            groups: vec!["system:authenticated".into()],
        }
    }

    pub fn service_account(namespace: &str, name: &str) -> Self {
        let mut identity = Self::user(&format!("system:serviceaccount:{namespace}:{name}"));
        identity.groups.extend([
            "system:serviceaccounts".into(),
            format!("system:serviceaccounts:{namespace}"),
        ]);
        identity
    }
}

pub async fn check(
    session: &Session,
    snapshot: &Snapshot,
    identity: &Identity,
    reboot_namespace: &str,
    report: &mut Report,
) -> Result<(), ApiError> {
    let osds = session.all::<Deployment>().labels("app=rook-ceph-osd");
    let osds = osds.list().await?;
    let rook: BTreeSet<_> = osds.iter().filter_map(ResourceExt::namespace).collect();
    let has_longhorn = longhorn::is_installed(&session.client).await?;
    let reviews = Collection::<Value>::all::<SubjectAccessReview>(&session.client);
    let (user, mut purposes) = (&identity.user, Vec::new());
    for (purpose, rights) in needs(
        snapshot,
        &session.namespace,
        reboot_namespace,
        &rook,
        has_longhorn,
    )? {
        let answers = stream::iter(rights).map(|right| denied(&reviews, identity, right));
        let answers: Vec<_> = answers.buffered(8).try_collect().await?;
        let denials: Vec<_> = answers.into_iter().flatten().collect();
        if !denials.is_empty() {
            let denials = denials.join("; ");
            report.fail(format!(
                "For {purpose}, {user} must be allowed to: {denials}."
            ));
        }
        purposes.push(purpose);
    }
    purposes.dedup();
    let purposes = purposes.join(", ");
    report.otherwise(format!("{user} has the rights for {purposes}."));
    Ok(())
}

/// The part of a right that is missing, in words.
async fn denied(
    reviews: &Collection<Value>,
    identity: &Identity,
    right: Right,
) -> Result<Option<String>, ApiError> {
    let mut missing = Vec::new();
    for verb in &right.verbs {
        let review = json!({"spec": {"user": identity.user, "groups": identity.groups, "resourceAttributes": {
            "verb": verb, "group": right.group, "resource": right.resource, "subresource": right.subresource,
            "namespace": right.namespace, "name": right.name,
        }}});
        if reviews.create("", &review).await?["status"]["allowed"] != true {
            missing.push(verb.as_str());
        }
    }
    Ok((!missing.is_empty()).then(|| format!("{} {right}", missing.join(", "))))
}

/// Sorts the chart's rights by what they are for. One that is not picked out here is needed whenever
/// the rest of its manifest is.
fn needs(
    snapshot: &Snapshot,
    own: &str,
    reboot_namespace: &str,
    rook: &BTreeSet<String>,
    has_longhorn: bool,
) -> Result<Vec<(&'static str, Vec<Right>)>, ApiError> {
    let any = |uses: fn(&NodeSetSpec) -> bool| snapshot.sets().any(|set| uses(&set.spec));
    let nodes = || snapshot.fleet.sets().flat_map(|(_, set)| set.nodes());
    let launches = any(|spec| spec.template.is_some());
    let uploads = any(|spec| spec.launches_control_plane() && uses_kubeadm(spec));
    let kubeadm_servers = nodes().any(|node| node.is_control_plane() && !node.is_k3s());
    let adds_servers = uploads || (kubeadm_servers && any(NodeSetSpec::launches_control_plane));
    let k3s = nodes().any(|node| node.is_k3s());
    let probes = any(|spec| !spec.health.endpoints.is_empty());
    let discards = any(|spec| spec.cleanup.local_volumes == LocalVolumePolicy::Discard);
    let purges = any(|spec| spec.cleanup.ceph == CephPolicy::Purge);
    let edits = any(|spec| {
        spec.cleanup.ceph == CephPolicy::Purge
            && spec.cleanup.ceph_cluster_nodes == CephClusterNodes::Remove
    });

    let mut base = grants::base(own)?;
    let longhorn = take(&mut base, |it| it.group == "longhorn.io");
    let cluster_id = take(&mut base, |it| it.resource == "namespaces");
    let cluster_ca = take(&mut base, |it| it.name == "kube-root-ca.crt");
    let mut joins = grants::read(grants::CONTROL_PLANE)?;
    let binding = take(&mut joins, |it| it.resource == "clusterrolebindings");
    let config = take(&mut joins, |it| it.resource == "configmaps");
    let bootstrap = grants::read(grants::BOOTSTRAP)?;
    let volumes = grants::read(grants::DISCARD_VOLUMES)?;
    let mut needs = vec![
        (true, "every repair", base),
        (launches, "launching machines", cluster_id),
        (any(uses_kubeadm), "kubeadm joins", bootstrap),
        (uploads, "control-plane joins", joins),
        (adds_servers, "control-plane joins", binding),
        (kubeadm_servers, "control-plane nodes", config),
        (k3s, "k3s nodes", grants::read(grants::K3S)?),
        (probes, "probes", cluster_ca),
        (
            any(|spec| spec.repair.soft_reboot == SoftReboot::Pod),
            "reboot pods",
            grants::reboot_pods(reboot_namespace)?,
        ),
        (
            any(|spec| !spec.hooks.is_empty()),
            "hooks",
            grants::hooks(own)?,
        ),
        (discards, "discarding local volumes", volumes),
        (
            any(|spec| spec.repair.drain.surge),
            "surges",
            grants::read(grants::SURGE)?,
        ),
        (
            any(|spec| spec.repair.evidence),
            "evidence",
            grants::evidence(own)?,
        ),
        (has_longhorn, "Longhorn", longhorn),
        (
            any(|spec| {
                spec.provider
                    .iter()
                    .flat_map(|it| &it.cluster_api)
                    .any(|it| it.secret_ref.is_none())
            }),
            "Cluster API",
            grants::read(grants::CLUSTER_API)?,
        ),
    ];
    for namespace in rook {
        let mut ceph = grants::ceph(namespace)?;
        let osds = take(&mut ceph, |it| {
            ["deployments", "persistentvolumeclaims", "jobs"].contains(&it.resource.as_str())
        });
        let clusters = take(&mut ceph, |it| it.resource == "cephclusters");
        needs.extend([
            (true, "Ceph", ceph),
            (purges, "purging OSDs", osds),
            (edits, "editing the CephCluster", clusters),
        ]);
    }
    let needs = needs.into_iter().filter(|(needed, ..)| *needed);
    Ok(needs
        .map(|(_, purpose, rights)| (purpose, rights))
        .collect())
}

fn uses_kubeadm(spec: &NodeSetSpec) -> bool {
    (spec.template.as_ref()).is_some_and(|it| it.bootstrap.kubeadm.is_some())
}

fn take(rights: &mut Vec<Right>, such: fn(&Right) -> bool) -> Vec<Right> {
    rights.extract_if(.., |it| such(it)).collect()
}
