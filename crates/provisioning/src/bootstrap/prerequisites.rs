//! What `kubeadm upgrade` or an administrator does before a newer control-plane node may run, and
//! what a join leaves undone. Without it the join succeeds, and the damage shows later.

use std::time::{Duration, Instant};

use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use noderepair_api::conditions::some_of;
use noderepair_api::{Reason, Template};
use noderepair_fleet::{Fleet, Wait, skew};
use noderepair_runtime::Collection;
use noderepair_teardown::etcd::{Etcd, MemberHealth};
use serde_json::Value;

use super::{BootstrapError, Bootstrapper, k3s, kubeadm_config};
use crate::Failure;

const KUBELET_BINDING: &str = "kubeadm:apiserver-kubelet-client";
const KUBELET_ROLE: &str = "system:kubelet-api-admin";
const KUBELET_CLIENT: &str = "kube-apiserver-kubelet-client";
/// From each of these on, kubeadm leaves the API server's kubelet client out of the administrators'
/// group: kubernetes/kubernetes#138957.
const BINDING_SINCE: [Release; 4] = [(1, 33, 12), (1, 34, 8), (1, 35, 5), (1, 36, 1)];

/// Each minor version of etcd, and what its upgrade guide requires of every member, newest first.
const ETCD_UPGRADES: [(u32, Release); 2] = [(7, (3, 6, 11)), (6, (3, 5, 32))];
/// From which minor version of Kubernetes on kubeadm installs each of those.
const KUBEADM_ETCD: [(u32, u32); 2] = [(37, 7), (34, 6)];
/// k3s moved to etcd 3.6 within 1.33. A release between these two is taken to have either.
const K3S_LAST_WITH_3_5: Release = (1, 33, 7);
const K3S_SURELY_WITH_3_6: Release = (1, 33, 13);
/// Checking the members waits for every dead member, so it is not repeated for each reconcile of a repair.
const VERDICT_LASTS: Duration = Duration::from_secs(30);

pub type Release = (u32, u32, u32);

/// The etcd member that a machine would bring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Newcomer {
    /// The 6 of 3.6.
    minor: u32,
    k3s: bool,
}

/// The release of the control-plane node that is furthest behind.
pub fn oldest_server(fleet: &Fleet) -> Option<Release> {
    let servers = fleet.nodes().filter(|node| node.is_control_plane());
    servers
        .filter_map(|node| release(&node.kubelet_version))
        .min()
}

impl Bootstrapper {
    pub(super) async fn check_control_plane(
        &self,
        template: &Template,
        etcd: &dyn Etcd,
        oldest_server: Option<Release>,
    ) -> Result<(), Failure> {
        let version = self.version(template).await?;
        let newcomer = if version.contains("+k3s") {
            let runs_etcd = template.bootstrap.k3s.as_ref().is_none_or(k3s::runs_etcd);
            of_k3s(&version, oldest_server).filter(|_| runs_etcd)
        } else {
            // Custom user data is taken to run kubeadm wherever kubeadm made the cluster.
            let Some((_, configuration)) = kubeadm_config::find(&self.client).await? else {
                return Ok(());
            };
            if needs_binding(&version) {
                self.check_binding(&version).await?;
            }
            of_kubeadm(&version, &configuration)
        };
        let is_recent =
            |(it, at): (_, Instant)| Some(it) == newcomer && at.elapsed() < VERDICT_LASTS;
        let welcomed = *self.welcomed.lock();
        if let Some(newcomer) = newcomer.filter(|_| !welcomed.is_some_and(is_recent)) {
            check_members(newcomer, &version, &etcd.member_health().await?)?;
            *self.welcomed.lock() = Some((newcomer, Instant::now()));
        }
        Ok(())
    }

    async fn check_binding(&self, version: &str) -> Result<(), Failure> {
        let bindings = Collection::<ClusterRoleBinding>::all::<ClusterRoleBinding>(&self.client);
        let create = format!(
            "kubectl create clusterrolebinding {KUBELET_BINDING} --clusterrole={KUBELET_ROLE} --user={KUBELET_CLIENT}"
        );
        let problem = match bindings.get(KUBELET_BINDING).await {
            Ok(Some(binding)) if admits_api_server(&binding) => return Ok(()),
            Ok(Some(_)) => format!(
                "It does not give {KUBELET_ROLE} to {KUBELET_CLIENT}. Run: kubectl delete clusterrolebinding {KUBELET_BINDING}; {create}"
            ),
            Ok(None) => format!("It does not exist. Run: {create}"),
            Err(error) if error.code() == Some(403) => "The operator may not get it. Upgrade the \
                chart with rbac.controlPlane=true, or apply this release's deploy/rbac/control-plane.yaml"
                .into(),
            Err(error) => return Err(error.into()),
        };
        Err(BootstrapError::new(format!(
            "An API server that kubeadm {version} sets up needs the ClusterRoleBinding {KUBELET_BINDING}, \
             or kubectl logs and exec fail. {problem}"
        ))
        .into())
    }
}

/// The numbers of `v1.34.3+k3s1` or `3.5.21-0`.
fn release(version: &str) -> Option<Release> {
    let mut parts = version.trim_start_matches('v').split(['-', '+', '@']);
    let mut numbers = parts.next()?.split('.').map(|it| it.parse().ok());
    Some((numbers.next()??, numbers.next()??, numbers.next()??))
}

fn needs_binding(version: &str) -> bool {
    release(version).is_some_and(|release| {
        let since = BINDING_SINCE.iter().rfind(|since| since.1 <= release.1);
        since.is_some_and(|since| release >= *since)
    })
}

fn admits_api_server(binding: &ClusterRoleBinding) -> bool {
    let mut subjects = binding.subjects.iter().flatten();
    binding.role_ref.name == KUBELET_ROLE
        && subjects.any(|it| it.kind == "User" && it.name == KUBELET_CLIENT)
}

/// `None` if it brings no member, or one that asks nothing of the others.
fn of_kubeadm(version: &str, configuration: &Value) -> Option<Newcomer> {
    let etcd = &configuration["etcd"];
    let minor = match etcd["local"]["imageTag"].as_str().and_then(release) {
        Some((3, minor, _)) => minor,
        _ => {
            let kubernetes = skew::minor(version)?;
            let (_, minor) = KUBEADM_ETCD
                .iter()
                .find(|(since, _)| kubernetes >= *since)?;
            *minor
        }
    };
    let asks = ETCD_UPGRADES.iter().any(|(it, _)| minor >= *it);
    (asks && !etcd["external"].is_object()).then_some(Newcomer { minor, k3s: false })
}

/// k3s has etcd built in, so servers that are as new as the machine already run the same.
fn of_k3s(version: &str, oldest_server: Option<Release>) -> Option<Newcomer> {
    let release = release(version)?;
    let is_news =
        release > K3S_LAST_WITH_3_5 && oldest_server < Some(release.min(K3S_SURELY_WITH_3_6));
    is_news.then_some(Newcomer {
        minor: 6,
        k3s: true,
    })
}

/// A member that is silent is passed over: no machine joins until it answers or has been removed.
fn check_members(
    newcomer: Newcomer,
    version: &str,
    member_health: &MemberHealth,
) -> Result<(), Wait> {
    let Newcomer { minor, k3s } = newcomer;
    let needed = ETCD_UPGRADES.iter().find(|(it, _)| minor >= *it);
    let Some(&(_, needed)) = needed.filter(|_| !(k3s && member_health.external)) else {
        return Ok(());
    };
    let behind: Vec<_> = (member_health.member_list.members.iter())
        .filter(|it| it.answered && release(&it.version) < Some(needed))
        .map(|it| format!("{} runs {:?}", it.name, it.version))
        .collect();
    if behind.is_empty() {
        return Ok(());
    }
    let needed = format!("{}.{}.{}", needed.0, needed.1, needed.2);
    let cure = if k3s {
        format!(
            "Upgrade the servers in place, one at a time: to v1.33.7+k3s3 if they are older, and then to {version}. \
             Until then, set template.version to the release that they run"
        )
    } else {
        format!(
            "Run `kubectl -n kube-system edit configmap kubeadm-config` and set etcd.local.imageTag to {needed}-0, \
             by way of each minor version between. Replace or upgrade every control-plane node, and then remove the tag"
        )
    };
    let message = format!(
        "A control-plane node of {version} brings etcd 3.{minor}, which may join only members at {needed} or later, but {}. {cure}.",
        some_of(behind)
    );
    Err(Wait::stalled(Reason::VersionSkew, format!("etcd {needed}"), message).back_off())
}

#[cfg(test)]
mod tests {
    use noderepair_teardown::etcd::{Health, Member, MemberList};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_binding_is_needed_from_the_patch_release_of_each_minor_version() {
        for version in [
            "v1.33.12",
            "v1.34.8",
            "v1.34.10",
            "v1.35.5",
            "v1.36.1",
            "v1.37.0-rc.1",
        ] {
            assert!(needs_binding(version), "{version}");
        }
        for version in ["v1.32.99", "v1.33.11", "v1.34.7", "v1.35.4", "v1.36.0"] {
            assert!(!needs_binding(version), "{version}");
        }
    }

    /// Whether a machine may join members of these versions. An empty one does not answer.
    fn joins(newcomer: Option<Newcomer>, versions: &[&str]) -> bool {
        let member = |version: &&str| Member {
            id: 1,
            name: "a".into(),
            peer_urls: Vec::new(),
            client_urls: Vec::new(),
            learner: false,
            answered: !version.is_empty(),
            version: (*version).into(),
            health: Health::Healthy,
        };
        let member_health = MemberHealth {
            member_list: MemberList {
                cluster_id: 1,
                leader: None,
                members: versions.iter().map(member).collect(),
                alarms: Vec::new(),
            },
            external: false,
            hosts: Vec::new(),
        };
        newcomer.is_none_or(|it| check_members(it, "", &member_health).is_ok())
    }

    #[test]
    fn a_newer_etcd_joins_only_members_at_the_level_of_its_upgrade_guide() {
        let (stock, external) = (json!({"local": {}}), json!({"external": {}}));
        let tag = |tag| json!({"local": {"imageTag": tag}});
        for (version, etcd, members, expected) in [
            ("v1.33.9", &stock, &["3.5.9"][..], true),
            ("v1.34.0", &stock, &["3.5.32", "3.5.31"], false),
            ("v1.34.0", &stock, &["3.6.4", "3.5.9"], false),
            ("v1.34.0", &stock, &["3.4.40"], false),
            ("v1.34.0", &stock, &["devel"], false),
            ("v1.34.0", &stock, &["3.5.32", "3.6.0", ""], true),
            ("v1.34.0", &external, &["3.5.9"], true),
            ("v1.34.0", &tag("3.5.32-0"), &["3.5.9"], true),
            ("v1.34.0", &tag("latest"), &["3.5.9"], false),
            ("v1.33.0", &tag("v3.6.5@sha256:00"), &["3.5.9"], false),
            ("v1.37.0", &stock, &["3.6.8"], false),
            ("v1.37.0", &stock, &["3.6.11"], true),
        ] {
            let newcomer = of_kubeadm(version, &json!({"etcd": etcd}));
            assert_eq!(
                joins(newcomer, members),
                expected,
                "{version} {etcd} {members:?}"
            );
        }
        for (version, oldest, member, expected) in [
            ("v1.33.7+k3s3", (1, 32, 4), "3.5.21", true),
            ("v1.33.13+k3s1", (1, 33, 7), "3.5.26", false),
            ("v1.34.1+k3s1", (1, 33, 8), "3.5.26", false),
            ("v1.33.8+k3s1", (1, 33, 8), "3.5.26", true),
            ("v1.34.1+k3s1", (1, 33, 12), "3.6.7", true),
        ] {
            let newcomer = of_k3s(version, Some(oldest));
            assert_eq!(joins(newcomer, &[member]), expected, "{version} {member}");
        }
    }
}
