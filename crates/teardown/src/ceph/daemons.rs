//! Rook's OSDs and monitors, as Kubernetes knows them.

use std::ops::ControlFlow::{Break, Continue};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, ResourceExt};
use noderepair_api::{Osd, Reason, Target};
use noderepair_fleet::Wait;
use noderepair_runtime::{ApiError, Collection};

use super::placement::{Matches, Pin};
use super::{Facts, Flow};

/// On an OSD's Deployment and its prepare Job: the name of its data claim.
pub(super) const DATA_CLAIM: &str = "ceph.rook.io/pvc";
/// A canary only tries out a place for a monitor.
const SELECTOR: &str = "app in (rook-ceph-osd,rook-ceph-mon),!mon_canary";

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Role {
    Osd(u32),
    Monitor(String),
    /// Its labels do not say which daemon it is.
    #[default]
    Unnamed,
}

/// One Deployment, with what its pods show.
#[derive(Clone, Debug, Default)]
pub struct Daemon {
    pub role: Role,
    pub namespace: String,
    pub deployment: String,
    pub uid: String,
    pub version: String,
    pub osd_uuid: String,
    pub crush_host: Option<String>,
    /// Every OSD has one, unless Rook calls it portable.
    pub pin: Option<Pin>,
    /// The nodes that its pods are on.
    pub nodes: Vec<String>,
    pub ready: bool,
}

impl Daemon {
    pub fn is_pinned_to(&self, target: &Target) -> bool {
        let Some(pin) = &self.pin else {
            return false;
        };
        let is_named = |value: &String| value == hostname(target) || *value == target.node_name;
        pin.hostname.as_deref() == Some(hostname(target))
            || pin.nodes == [target.node_name.as_str()]
            || (pin.nodes.is_empty() && pin.values.iter().any(is_named))
            || (!self.ready && target.osds.iter().any(|osd| self.is_still(osd)))
    }

    /// A label can go, or be put on another Node, while the disk stays where it was.
    fn is_still(&self, osd: &Osd) -> bool {
        self.namespace == osd.namespace
            && self.role == Role::Osd(osd.id)
            && (self.osd_uuid.is_empty() || self.osd_uuid == osd.uuid)
            && self.crush_host.as_ref() == Some(&osd.crush_host)
    }

    /// Whether Kubernetes leaves open that it is tied to the target.
    pub fn may_be_pinned_to(&self, target: &Target) -> bool {
        let short = |name: &str| name.split('.').next().map(str::to_lowercase);
        self.is_pinned_to(target)
            || self.pin.as_ref().is_some_and(|pin| match &pin.hostname {
                _ if !pin.nodes.is_empty() => pin.nodes.contains(&target.node_name),
                Some(host) => short(host) == short(&target.node_name),
                None => true,
            })
    }

    pub(super) fn is_osd_in(&self, namespace: &str) -> bool {
        self.namespace == namespace && matches!(self.role, Role::Osd(_))
    }

    pub fn is_on(&self, target: &Target) -> bool {
        self.is_pinned_to(target) || self.nodes.contains(&target.node_name)
    }
}

/// The daemon of this role in a namespace.
pub(super) fn find<'a>(daemons: &'a [Daemon], namespace: &str, role: &Role) -> Option<&'a Daemon> {
    daemons
        .iter()
        .find(|daemon| daemon.namespace == namespace && daemon.role == *role)
}

/// A Node that was gone before its repair began has left only its name.
pub(super) fn hostname(target: &Target) -> &str {
    if target.hostname.is_empty() {
        &target.node_name
    } else {
        &target.hostname
    }
}

pub(super) fn crush_name(host: &str) -> String {
    host.replace('.', "-")
}

pub(super) fn default_crush_host(target: &Target) -> String {
    crush_name(hostname(target))
}

/// The target's OSDs in a namespace.
pub(super) fn recorded<'a>(target: &'a Target, namespace: &str) -> impl Iterator<Item = &'a Osd> {
    let osds = target.osds.iter();
    osds.filter(move |osd| osd.namespace == namespace)
}

pub(super) fn is_recorded(target: &Target, namespace: &str, id: u32) -> bool {
    recorded(target, namespace).any(|osd| osd.id == id)
}

/// Adds the node's monitors, and the OSDs on its own disks, to the target. It does not ask Ceph.
pub fn discover(target: &mut Target, facts: &Facts) -> Flow<()> {
    for daemon in facts.daemons()? {
        let (namespace, deployment) = (&daemon.namespace, &daemon.deployment);
        match &daemon.role {
            Role::Osd(id)
                if daemon.is_pinned_to(target) && !is_recorded(target, namespace, *id) =>
            {
                let crush_host = daemon.crush_host.clone();
                target.osds.push(Osd {
                    id: *id,
                    uuid: daemon.osd_uuid.clone(),
                    namespace: namespace.clone(),
                    deployment: deployment.clone(),
                    crush_host: crush_host.unwrap_or_else(|| default_crush_host(target)),
                    ..Osd::default()
                });
            }
            Role::Osd(_) if daemon.pin.is_none() && daemon.is_on(target) => {
                target.portable_osds = true
            }
            Role::Monitor(name) if daemon.is_on(target) => {
                let monitor = format!("{namespace}/{name}");
                if !target.monitors.contains(&monitor) {
                    target.monitors.push(monitor);
                }
            }
            Role::Unnamed if daemon.is_on(target) => {
                let message = format!(
                    "Deployment {namespace}/{deployment} runs a Ceph daemon on {}, but has no valid ceph-osd-id or mon label to say which. Mend or delete it.",
                    target.node_name
                );
                let wait = Wait::stalled(Reason::InvalidObject, "Rook's labels", message);
                return Break(wait.back_off().into());
            }
            _ => {}
        }
    }
    Continue(())
}

/// One request on a cluster without Rook. With it two, and one for each host with a daemon down.
pub(super) async fn list(client: &Client) -> Result<Vec<Daemon>, ApiError> {
    let deployments = Collection::<Deployment>::all::<Deployment>(client);
    let deployments = deployments.labels(SELECTOR).list().await?;
    if deployments.is_empty() {
        return Ok(Vec::new());
    }
    let pods = Collection::<Pod>::all::<Pod>(client);
    let pods = pods.labels(SELECTOR).list().await?;
    let pods: Vec<_> = pods.iter().map(|pod| (role(pod), pod)).collect();
    let mut daemons: Vec<_> = deployments.iter().map(|it| describe(it, &pods)).collect();
    let mut matches = Matches::default();
    for daemon in daemons.iter_mut().filter(|daemon| !daemon.ready) {
        if let Some(pin) = &mut daemon.pin {
            pin.nodes = matches.of(client, pin).await?;
            // A pod outlasts its Node's label, and for a while the Node.
            if pin.nodes.is_empty() {
                pin.nodes.clone_from(&daemon.nodes);
                pin.nodes.dedup();
            }
        }
    }
    Ok(daemons)
}

fn role(object: &impl ResourceExt) -> Role {
    let label = |key: &str| object.labels().get(key).map(String::as_str);
    let role = match label("app") {
        Some("rook-ceph-osd") => label("ceph-osd-id").and_then(|id| id.parse().ok().map(Role::Osd)),
        _ => label("mon").map(|name| Role::Monitor(name.into())),
    };
    role.unwrap_or_default()
}

fn describe(deployment: &Deployment, pods: &[(Role, &Pod)]) -> Daemon {
    let role = role(deployment);
    let labels = deployment.labels();
    let template = deployment.spec.as_ref().map(|it| &it.template);
    let spec = template.and_then(|it| it.spec.as_ref());
    let uuid = spec
        .iter()
        .flat_map(|spec| &spec.containers)
        .flat_map(|container| container.env.iter().flatten())
        .find(|variable| variable.name == "ROOK_OSD_UUID")
        .and_then(|variable| variable.value.as_deref());
    let namespace = &deployment.metadata.namespace;
    let pods = pods
        .iter()
        .filter(|(its, pod)| *its == role && pod.metadata.namespace == *namespace)
        .map(|(_, pod)| *pod);
    let pin = spec.and_then(Pin::of);
    let pin = match labels.get("app").map(String::as_str) {
        _ if labels.get("portable").is_some_and(|it| it == "true") => None,
        Some("rook-ceph-osd") => Some(pin.unwrap_or_default()),
        _ => pin,
    };
    // A daemon is Ready only where its data is.
    let serving = pods.clone().find(|pod| is_ready(pod));
    Daemon {
        namespace: deployment.namespace().unwrap_or_default(),
        deployment: deployment.name_any(),
        uid: deployment.uid().unwrap_or_default(),
        version: deployment.resource_version().unwrap_or_default(),
        osd_uuid: uuid.unwrap_or_default().to_lowercase(),
        crush_host: labels.get("topology-location-host").cloned(),
        pin: pin.map(|pin| Pin {
            nodes: Vec::from_iter(serving.and_then(node_of).map(Into::into)),
            claim: labels.get(DATA_CLAIM).cloned(),
            ..pin
        }),
        nodes: pods.filter_map(node_of).map(Into::into).collect(),
        ready: serving.is_some(),
        role,
    }
}

pub(super) fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// Ready, and not on its way out.
pub(super) fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|it| &it.conditions).flatten();
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}
