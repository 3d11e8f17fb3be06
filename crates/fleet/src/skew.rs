//! Kubernetes' version skew policy, applied to a machine that is about to be launched.

use noderepair_api::{Reason, Role, Template};

use crate::{Fleet, Wait};

/// How many minor versions a kubelet may trail the API server by.
const KUBELET_LAG: u32 = 3;

/// The 34 of `v1.34.3+k3s1`.
pub fn minor(version: &str) -> Option<u32> {
    let digits = version.trim_start_matches('v').strip_prefix("1.")?;
    let mut numbers = digits.split(|c: char| !c.is_ascii_digit());
    numbers.next()?.parse().ok()
}

/// Why a machine of this template may not join now, if it may not.
///
/// A control-plane node's kubelet stands for its API server. `served` is the version of the one that
/// answers us, for a cluster whose control plane has no Nodes.
pub fn obstacle(template: &Template, fleet: &Fleet, served: &str) -> Option<Wait> {
    let wanted = minor(template.version.as_deref()?)?;
    let versions = |control_plane: bool| {
        fleet
            .nodes()
            .filter(move |node| node.runs_api_server() == control_plane)
            .filter_map(|node| Some((minor(&node.kubelet_version)?, format!("node {}", node.name))))
    };
    let served = minor(served).map(|minor| (minor, "the control plane".to_owned()));
    let (oldest, oldest_on) = versions(true).min().or(served.clone())?;
    let (newest, newest_on) = versions(true).max().or(served)?;
    let message = |why: String| format!("template.version is 1.{wanted}, but {why}.");
    let waits = |why| {
        Some(Wait::blocked(Reason::VersionSkew, "other nodes' upgrade", message(why)).back_off())
    };
    let refuses = |why| {
        let brief = "a version within the skew";
        Some(Wait::stalled(Reason::VersionSkew, brief, message(why)).back_off())
    };
    match template.role {
        Role::Worker if wanted > oldest => waits(format!(
            "the API server of {oldest_on} is 1.{oldest}. No kubelet may be newer: upgrade the control plane first"
        )),
        Role::Worker if wanted + KUBELET_LAG < newest => refuses(format!(
            "the API server of {newest_on} is 1.{newest}, and a kubelet may trail by {KUBELET_LAG} minor versions at most"
        )),
        Role::Worker => None,
        Role::ControlPlane if wanted > oldest + 1 => refuses(format!(
            "the API server of {oldest_on} is 1.{oldest}. The control plane moves one minor version at a time: go to 1.{} first",
            oldest + 1
        )),
        Role::ControlPlane if wanted < oldest => refuses(format!(
            "every API server is at 1.{oldest} or later, and the control plane cannot be downgraded"
        )),
        Role::ControlPlane => {
            let (kubelet, node) = versions(false)
                .min()
                .filter(|(kubelet, _)| kubelet + KUBELET_LAG < wanted)?;
            waits(format!(
                "the kubelet of {node} is 1.{kubelet}, and may trail by {KUBELET_LAG} minor versions at most: upgrade it first"
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated, text};
    use serde_json::json;

    use super::*;
    use crate::{NodeView, Severity};

    fn verdict(
        role: &str,
        version: &str,
        control_plane: &[u32],
        workers: &[u32],
    ) -> Option<Severity> {
        let mut fleet = Fleet::default();
        for (index, minor) in control_plane.iter().chain(workers).enumerate() {
            let labels = (index < control_plane.len()).then(|| {
                (
                    "node-role.kubernetes.io/control-plane".to_owned(),
                    String::new(),
                )
            });
            let node = NodeView {
                name: index.to_string(),
                kubelet_version: format!("v1.{minor}.0+k3s1"),
                labels: labels.into_iter().collect(),
                ..NodeView::default()
            };
            fleet.update_node(node, Default::default());
        }
        let template = serde_json::from_value(
            json!({"role": role, "version": version, "bootstrap": {"kubeadm": {}}}),
        );
        obstacle(&template.unwrap(), &fleet, "v1.30.2").map(|wait| wait.severity)
    }

    #[test]
    fn the_control_plane_goes_first_and_one_minor_at_a_time() {
        assert_eq!(verdict("ControlPlane", "v1.33.1", &[32, 32], &[32]), None);
        assert_eq!(
            verdict("ControlPlane", "1.34.0", &[32, 33], &[32]),
            Some(Severity::Stalled)
        );
        assert_eq!(verdict("ControlPlane", "1.32.0", &[32, 33], &[32]), None);
        assert_eq!(
            verdict("ControlPlane", "1.32.0", &[33, 33], &[32]),
            Some(Severity::Stalled)
        );
        assert_eq!(
            verdict("ControlPlane", "1.34.0", &[33], &[30]),
            Some(Severity::Blocked)
        );
    }

    #[test]
    fn a_worker_is_never_newer_than_the_oldest_api_server() {
        assert_eq!(
            verdict("Worker", "1.33.0", &[32, 33], &[]),
            Some(Severity::Blocked)
        );
        assert_eq!(verdict("Worker", "1.33.0", &[33, 33], &[]), None);
        assert_eq!(
            verdict("Worker", "1.29.0", &[33], &[]),
            Some(Severity::Stalled)
        );
        assert_eq!(
            verdict("Worker", "1.31.0", &[], &[30]),
            Some(Severity::Blocked)
        );
    }

    #[test]
    fn the_minor_version_is_the_number_after_the_first_dot() {
        check((0..999_u32, text()), |(number, rest)| {
            assert_eq!(minor(&format!("v1.{number}.{rest}")), Some(number));
        });
        check(mutated(&["v1.34.3+k3s1", "1.9"]), |version| {
            if let Some(number) = minor(&version) {
                assert!(version.contains("1.") && version.contains(&number.to_string()));
            }
        });
    }
}
