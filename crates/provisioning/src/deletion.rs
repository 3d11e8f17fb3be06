//! The one check before any machine is deleted: a target, a failed launch, a surplus or a leak.
//!
//! Volumes, OSDs and pods name their node by name alone, and outlast its Node. So the check gathers
//! every name that the machine has had, and looks under each. In doubt, the machine is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::some_of;
use noderepair_api::{LocalVolumePolicy, Reason, Target, keys};
use noderepair_cloud::Machine;
use noderepair_teardown::{ceph, longhorn};

use noderepair_fleet::{Fleet, NodeView, Wait};
use noderepair_runtime::{Cluster, Flow, Next, known};

use crate::Backends;

/// What the cluster has under one node name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    pub volumes: Vec<String>,
    pub osds: Vec<u32>,
    pub longhorn: longhorn::Host,
    /// Those that a drain would have moved.
    pub pods: Vec<String>,
}

pub type ContentsByName = BTreeMap<String, Result<Contents, Wait>>;

pub struct Deletion<'a> {
    pub machine: &'a Machine,
    /// The names that its Nodes are recorded to have had.
    pub names: &'a [String],
    /// The Node that a repair is retiring, which answers for that Node's data and pods itself.
    pub retiring: Option<&'a Target>,
    pub local_volumes: LocalVolumePolicy,
}

impl Deletion<'_> {
    /// Why the machine must be kept, if it must. The query is a name whose contents are to be read.
    pub fn check(
        &self,
        fleet: &Fleet,
        read: &ContentsByName,
    ) -> Flow<Option<String>, String, Infallible> {
        if let Some(node) = self.other_node(fleet) {
            return Continue(Some(format!("it may be the machine of node {}", node.name)));
        }
        let mut pods = Vec::new();
        for name in self.other_names(fleet) {
            let contents = known(read.get(&name), name.clone())?;
            if let Some(why) = contents
                .longhorn
                .reason_to_keep(|it| is_in_service(fleet, it))
            {
                return Continue(Some(format!("{why}, as node {name}")));
            }
            if !contents.volumes.is_empty() && self.local_volumes == LocalVolumePolicy::Keep {
                let volumes = some_of(&contents.volumes);
                let why = format!("it holds the local volumes {volumes}, as node {name}");
                return Continue(Some(why));
            }
            if !contents.osds.is_empty() {
                let osds = some_of(&contents.osds);
                return Continue(Some(format!("it holds Ceph OSDs {osds}, as node {name}")));
            }
            // Under a name that another Node has taken, the pods are that Node's.
            if fleet.node(&name).is_none() {
                pods.extend(&contents.pods);
            }
        }
        if pods.is_empty() || self.retiring.is_some() {
            return Continue(None);
        }
        let message = format!(
            "Machine {} has lost its Node, but may still run {}. It is deleted once Kubernetes has removed them.",
            self.machine.name,
            some_of(pods)
        );
        let wait = Wait::progress(Reason::RemovingSurplus, "its pods to go", message);
        Break(wait.back_off().into())
    }

    /// A Node that the machine is, or may be, other than the one that is being retired.
    pub fn other_node<'f>(&self, fleet: &'f Fleet) -> Option<&'f NodeView> {
        let machine = self.machine;
        let scheme = |id: &str| id.split_once("://").map(|(scheme, _)| scheme.to_owned());
        let may_be = |node: &NodeView| {
            let is_comparable = scheme(&node.provider_id) == scheme(&machine.provider_id)
                && !node.provider_id.is_empty();
            let is_alike = node.name.eq_ignore_ascii_case(&machine.name)
                || machine.has_any_address(&node.addresses);
            node.is_machine(&machine.provider_id) || (!is_comparable && is_alike)
        };
        let is_retiring = |node: &NodeView| self.retiring.is_some_and(|it| it.node_uid == node.uid);
        let nodes = fleet.nodes().map(AsRef::as_ref);
        nodes
            .filter(|node| !is_retiring(node) && may_be(node))
            .min_by_key(|node| &node.name)
    }

    fn other_names(&self, fleet: &Fleet) -> BTreeSet<String> {
        let is_checked = |name: &str| {
            self.retiring
                .is_some_and(|it| it.node_name == name || it.hostname == name)
        };
        // A kubelet registers its host's name in lower case.
        let own = self.machine.name.to_lowercase();
        let names = self.names.iter().map(String::as_str);
        names
            .chain(fleet.former_names(&self.machine.provider_id))
            .chain([own.as_str()])
            .filter(|name| could_name_a_node(name) && !is_checked(name))
            .map(Into::into)
            .collect()
    }
}

/// Whether a copy of some data on this node counts. A fenced node is Ready for a while yet.
pub fn is_in_service(fleet: &Fleet, node: &str) -> bool {
    fleet
        .node(node)
        .is_some_and(|it| it.is_ready() && !it.deleting && !it.has_taint(keys::OUT_OF_SERVICE))
}

/// The check for a machine that has no Node. `query` asks for the contents under a name.
pub fn check_nodeless<Q, A>(
    machine: &Machine,
    names: &[String],
    fleet: &Fleet,
    read: &ContentsByName,
    query: fn(String) -> Q,
) -> Flow<Option<String>, Q, A> {
    // With no Node, nothing says whose the data is, or whether they would consent to lose it.
    let deletion = Deletion {
        machine,
        names,
        retiring: None,
        local_volumes: LocalVolumePolicy::Keep,
    };
    let verdict = deletion.check(fleet, read);
    verdict.map_break(|next| next.map(query, |never| match never {}))
}

/// A provider allows names that no Node can have, and that must not reach a field selector.
fn could_name_a_node(name: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-._".contains(it);
    !name.is_empty() && name.chars().all(is_allowed)
}

/// Ends by proving the Node cache current, as the check looks for the machine's Nodes there.
pub async fn read_contents(
    cluster: &Cluster,
    backends: &Backends,
    name: &str,
) -> Result<Contents, Wait> {
    let mut target = Target {
        node_name: name.into(),
        hostname: name.into(),
        ..Target::default()
    };
    let volumes = backends.leftovers.local_volumes(&target).await;
    let volumes = volumes.map_err(Wait::api_unavailable)?;
    let mut facts = ceph::Facts::default();
    loop {
        let found = match ceph::discover(&mut target, &facts) {
            Continue(()) if target.osds.is_empty() => ceph::inventory(&mut target, &facts),
            found => found,
        };
        match found {
            Break(Next::Read(query)) => {
                ceph::observe(&*backends.rook, &query, &target, &mut facts).await
            }
            Break(Next::Wait(wait)) => return Err(wait),
            _ => break,
        }
    }
    let longhorn = backends
        .longhorn
        .host(name)
        .await
        .map_err(Wait::api_unavailable)?;
    let pods = backends.pods.list(name).await;
    let mut pods = pods.map_err(Wait::api_unavailable)?;
    pods.retain(|pod| !pod.is_node_bound() && !pod.finished);
    let confirmed = cluster.confirm_current(None).await;
    confirmed.map_err(Wait::api_unavailable)?;
    Ok(Contents {
        longhorn,
        volumes: volumes.into_iter().map(|volume| volume.name).collect(),
        osds: target.osds.iter().map(|osd| osd.id).collect(),
        pods: pods.iter().map(|pod| pod.id.to_string()).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matching::tests::{machine, node};

    fn verdict(fleet: &Fleet, under: &str, contents: &Contents) -> String {
        let deletion = Deletion {
            machine: &machine("cloud://1", "Web-1", "10.0.0.1", 0),
            names: &["recorded".into()],
            retiring: None,
            local_volumes: LocalVolumePolicy::Keep,
        };
        let mut read = ContentsByName::new();
        loop {
            match deletion.check(fleet, &read) {
                Continue(kept) => return kept.unwrap_or("delete".into()),
                Break(Next::Read(name)) => {
                    let found = if name == under {
                        contents.clone()
                    } else {
                        Contents::default()
                    };
                    read.insert(name, Ok(found));
                }
                Break(_) => return "wait".into(),
            }
        }
    }

    #[test]
    fn data_and_pods_count_under_every_name_that_the_machine_has_had() {
        let mut fleet = Fleet::default();
        fleet.update_node(node("renamed", "cloud://1", "10.0.0.1"), Default::default());
        fleet.remove_node("renamed", Default::default());
        let volume = Contents {
            volumes: vec!["disk".into()],
            ..Contents::default()
        };
        let osd = Contents {
            osds: vec![7],
            ..Contents::default()
        };
        let pod = Contents {
            pods: vec!["app/db-0".into()],
            ..Contents::default()
        };
        for name in ["web-1", "recorded", "renamed"] {
            assert!(verdict(&fleet, name, &volume).contains("disk"), "{name}");
            assert!(verdict(&fleet, name, &osd).contains("OSDs 7"), "{name}");
            assert_eq!(verdict(&fleet, name, &pod), "wait");
        }
        assert_eq!(verdict(&fleet, "another", &volume), "delete");
    }

    #[test]
    fn a_machine_that_may_be_a_node_is_kept() {
        for (name, id, address, kept) in [
            ("other", "cloud://1", "10.0.0.9", true),
            ("other", "k3s://other", "10.0.0.1", true),
            ("other", "", "10.0.0.1", true),
            ("web-1", "k3s://web-1", "10.0.0.9", true),
            ("web-1", "cloud://2", "10.0.0.1", false),
            ("other", "k3s://other", "10.0.0.9", false),
        ] {
            let mut fleet = Fleet::default();
            fleet.update_node(node(name, id, address), Default::default());
            assert_eq!(
                verdict(&fleet, "", &Contents::default()) != "delete",
                kept,
                "{name} {id} {address}"
            );
        }
    }
}
