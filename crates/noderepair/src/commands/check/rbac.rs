//! Whether the operator has the rights that the sets call for.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::ResourceExt;
use noderepair_api::{CephClusterNodes, CephPolicy, LocalVolumePolicy, NodeSetSpec, Template};
use noderepair_provisioning::bootstrap::KUBELET_BINDING;
use noderepair_runtime::{ApiError, Collection, PAUSE};
use serde_json::{Value, json};

use super::super::presence::LEASE;
use super::{Level, Report, Session, Snapshot};

const SYSTEM: &str = "kube-system";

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

/// The verbs; the resource, as `plural[.group][/subresource]`; and, unless empty, the namespace and name.
type Right<'a> = (&'a str, &'a str, &'a str, &'a str);

pub async fn check(
    session: &Session,
    snapshot: &Snapshot,
    identity: &Identity,
    report: &mut Report,
) -> Result<(), ApiError> {
    let osds =
        Collection::<Deployment>::all::<Deployment>(&session.client).labels("app=rook-ceph-osd");
    let rook: BTreeSet<_> = osds
        .list()
        .await?
        .iter()
        .filter_map(ResourceExt::namespace)
        .collect();
    let reviews = Collection::<Value>::all::<SubjectAccessReview>(&session.client);
    let (user, mut purposes) = (&identity.user, Vec::new());
    for (purpose, rights) in needs(snapshot, &session.namespace, &rook) {
        let denials = stream::iter(rights)
            .map(|right| denied(&reviews, identity, right))
            .buffered(8);
        let denials: Vec<_> = denials.try_collect().await?;
        let denials: Vec<_> = denials.into_iter().flatten().collect();
        if !denials.is_empty() {
            report.add(
                Level::Failed,
                format!(
                    "For {purpose}, {user} must be allowed to: {}.",
                    denials.join("; ")
                ),
            );
        }
        purposes.push(purpose);
    }
    purposes.dedup();
    report.otherwise(format!(
        "{user} has the rights for {}.",
        purposes.join(", ")
    ));
    Ok(())
}

/// The part of a right that is missing, in words.
async fn denied(
    reviews: &Collection<Value>,
    identity: &Identity,
    right: Right<'_>,
) -> Result<Option<String>, ApiError> {
    let (verbs, path, namespace, name) = right;
    let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let mut missing = Vec::new();
    for verb in verbs.split(' ') {
        let review = json!({"spec": {"user": identity.user, "groups": identity.groups, "resourceAttributes": {
            "verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": name,
        }}});
        if reviews.create("", &review).await?["status"]["allowed"] != true {
            missing.push(verb);
        }
    }
    let place = if namespace.is_empty() {
        String::new()
    } else {
        format!(" in {namespace}")
    };
    let object = format!("{path} {name}");
    Ok((!missing.is_empty())
        .then(|| format!("{} {}{place}", missing.join(", "), object.trim_end())))
}

fn needs<'a>(
    snapshot: &Snapshot,
    own: &'a str,
    rook: &'a BTreeSet<String>,
) -> Vec<(&'static str, Vec<Right<'a>>)> {
    let any = |uses: fn(&NodeSetSpec) -> bool| snapshot.sets().any(|set| uses(&set.spec));
    let templates: Vec<&Template> = snapshot
        .sets()
        .filter_map(|set| set.spec.template.as_ref())
        .collect();
    let nodes: Vec<_> = snapshot
        .fleet
        .sets()
        .flat_map(|(_, set)| set.nodes())
        .collect();
    let mut needs = vec![("every repair", always(own))];
    let mut when = |needed: bool, purpose, rights: &[Right<'a>]| {
        if needed {
            needs.push((purpose, rights.to_vec()));
        }
    };
    when(
        !templates.is_empty(),
        "launching machines",
        &[("get", "namespaces", "", SYSTEM)],
    );
    when(
        templates.iter().any(|it| it.bootstrap.kubeadm.is_some()),
        "kubeadm joins",
        &[
            ("get", "configmaps", "kube-public", "cluster-info"),
            ("get create patch delete", "secrets", SYSTEM, ""),
        ],
    );
    let uploads = |spec: &NodeSetSpec| {
        spec.launches_control_plane()
            && spec
                .template
                .iter()
                .any(|it| it.bootstrap.kubeadm.is_some())
    };
    when(
        any(uploads),
        "control-plane joins",
        &[
            (
                "get",
                "roles.rbac.authorization.k8s.io",
                SYSTEM,
                "kubeadm:kubeadm-certs",
            ),
            (
                "get",
                "rolebindings.rbac.authorization.k8s.io",
                SYSTEM,
                "kubeadm:kubeadm-certs",
            ),
            ("create", "roles.rbac.authorization.k8s.io", SYSTEM, ""),
            (
                "create",
                "rolebindings.rbac.authorization.k8s.io",
                SYSTEM,
                "",
            ),
        ],
    );
    let kubeadm_servers = nodes
        .iter()
        .any(|node| node.is_control_plane() && !node.is_k3s());
    when(
        any(uploads) || (kubeadm_servers && any(NodeSetSpec::launches_control_plane)),
        "control-plane joins",
        &[(
            "get",
            "clusterrolebindings.rbac.authorization.k8s.io",
            "",
            KUBELET_BINDING,
        )],
    );
    when(
        kubeadm_servers,
        "control-plane nodes",
        &[("get patch", "configmaps", SYSTEM, "kubeadm-config")],
    );
    when(
        nodes.iter().any(|node| node.is_k3s()),
        "k3s nodes",
        &[("get delete", "secrets", SYSTEM, "")],
    );
    when(
        any(|spec| !spec.health.endpoints.is_empty()),
        "probes",
        &[("get", "configmaps", own, "kube-root-ca.crt")],
    );
    let discards = any(|spec| spec.cleanup.local_volumes == LocalVolumePolicy::Discard);
    when(
        discards,
        "discarding local volumes",
        &[("get delete", "persistentvolumeclaims", "", "")],
    );
    for namespace in rook {
        when(true, "Ceph", &[("get create", "pods/exec", namespace, "")]);
        let purges = any(|spec| spec.cleanup.ceph == CephPolicy::Purge);
        when(
            purges,
            "purging OSDs",
            &[("delete", "deployments.apps", namespace, "")],
        );
        let edits = any(|spec| {
            spec.cleanup.ceph == CephPolicy::Purge
                && spec.cleanup.ceph_cluster_nodes == CephClusterNodes::Remove
        });
        when(
            edits,
            "editing the CephCluster",
            &[("list patch", "cephclusters.ceph.rook.io", namespace, "")],
        );
    }
    needs
}

fn always(own: &str) -> Vec<Right<'_>> {
    vec![
        ("get list watch patch delete", "nodes", "", ""),
        ("get list watch", "nodesets.noderepair.dev", "", ""),
        ("update", "nodesets.noderepair.dev/status", "", ""),
        (
            "get list watch create patch delete",
            "noderepairs.noderepair.dev",
            "",
            "",
        ),
        ("update", "noderepairs.noderepair.dev/status", "", ""),
        ("list watch delete", "pods", "", ""),
        ("create", "pods/eviction", "", ""),
        ("list watch", "poddisruptionbudgets.policy", "", ""),
        ("list watch", "volumeattachments.storage.k8s.io", "", ""),
        ("list", "persistentvolumes", "", ""),
        ("list", "deployments.apps", "", ""),
        ("get", "daemonsets.apps", SYSTEM, "kured"),
        ("get", "leases.coordination.k8s.io", "kube-node-lease", ""),
        // Events about cluster-scoped objects go to this namespace.
        ("create", "events.events.k8s.io", "default", ""),
        ("get list watch", "secrets", own, ""),
        ("get list watch", "configmaps", own, PAUSE),
        ("get patch", "leases.coordination.k8s.io", own, LEASE),
        ("create", "leases.coordination.k8s.io", own, ""),
    ]
}
