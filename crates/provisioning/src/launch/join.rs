//! From a record to a healthy Node.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::moment;
use noderepair_api::{Duration, Launch, NodeSet, Reason, Role, Time, keys};
use noderepair_cloud::MachineState;
use noderepair_fleet::{NodeView, Wait, skew};
use noderepair_runtime::{Next, known};
use noderepair_teardown::etcd::{Health, Match};
use serde_json::json;

use super::{Action, Flow, Query, Snapshot, found};
use crate::given;

/// Some providers take a while to list a machine that they have accepted.
const LISTING_LAG: Duration = Duration::seconds(60);

/// Why a launch's Node would be no working member of its set, however healthy it is.
pub fn shortfall(set: Option<&NodeSet>, launch: &Launch, node: &NodeView) -> Option<String> {
    if let Some(taint) = node.lifecycle_taint() {
        return Some(format!("has the taint {taint}"));
    }
    // A group labels its own nodes.
    let excluded =
        launch.group.is_empty() && set.is_some_and(|set| !set.spec.selector.matches(&node.labels));
    excluded.then(|| "has labels that the set's selector excludes".into())
}

impl Snapshot<'_> {
    /// Done once the machine has joined. A launch that fails is marked unwanted, and saved.
    pub fn join(&self, launch: &mut Launch) -> Flow<()> {
        if launch.joined_at.is_none() {
            self.resolve_lost_request(launch)?;
            self.disown_older_node(launch)?;
            if launch.provider_id.is_empty() {
                return self.create(launch);
            }
            self.await_node(launch)?;
            launch.joined_at = Some(self.now);
        }
        self.revoke_join_token(launch)
    }

    fn create(&self, launch: &mut Launch) -> Flow<()> {
        let Some((set, template)) = self
            .set
            .and_then(|set| Some((set, set.spec.template.as_ref()?)))
        else {
            launch.unwanted = true;
            return Break(Next::Store);
        };
        let allowed =
            template.locations.is_empty() || template.locations.contains(&launch.location);
        let preferred = allowed.then_some(&launch.location);
        let Some(location) = preferred
            .into_iter()
            .chain(&template.locations)
            .find(|it| !launch.sold_out.contains(it))
            .cloned()
        else {
            return self.fail(
                launch,
                format!("no location has a machine to give ({})", launch.message),
            );
        };
        let action = self.facts.tried.first(Action::Create {
            location: location.clone(),
        })?;
        launch.provider.clone_from(&set.spec.provider);
        launch.location = location;
        launch.epoch = set.launch_epoch();
        launch.given = template.given();
        launch.template = set.spec.template_hash();
        launch.version = template.version.clone().unwrap_or_default();
        launch.control_plane = template.role == Role::ControlPlane;
        launch.has_join_token |= template.bootstrap.kubeadm.is_some();
        launch.started_at.get_or_insert(self.now);
        launch.requested_at = Some(self.now);
        Break(Next::Act(action))
    }

    fn await_node(&self, launch: &mut Launch) -> Flow<()> {
        let since = *launch.waiting_since.get_or_insert(self.now);
        let node = self.fleet.node_of_launch(launch);
        if let Some(node) = node {
            launch.node_name.clone_from(&node.name);
            launch.node_uid.clone_from(&node.uid);
            launch.note_names(node.target().names());
            self.adopt(launch, node)?;
            if let (Some(wanted), Some(actual)) = (
                skew::minor(&launch.version),
                skew::minor(&node.kubelet_version),
            ) && wanted != actual
            {
                return self.fail(
                    launch,
                    format!(
                        "its kubelet is {}, but template.version is {}",
                        node.kubelet_version, launch.version
                    ),
                );
            }
            if let Some(healthy) = self.working_since(launch, node) {
                let stable = healthy + self.health.stable_for;
                if self.now >= stable {
                    return self.await_control_plane(launch, node, since);
                }
                let message = format!(
                    "New node {} is healthy, and counts as joined after {}.",
                    node.name, self.health.stable_for
                );
                return Break(
                    Wait::progress(
                        Reason::Stabilizing,
                        format!("{} to stay healthy", node.name),
                        message,
                    )
                    .until(stable)
                    .into(),
                );
            }
        } else if !launch.running {
            match self.machine()? {
                Some(machine) => match &machine.state {
                    MachineState::Broken(why) => return self.fail(launch, why.clone()),
                    state => {
                        launch.running = *state == MachineState::Running;
                        found(launch, machine, self.now);
                    }
                },
                None if self.now >= since + LISTING_LAG => {
                    return self.fail(
                        launch,
                        "the provider accepted the machine, but has none".into(),
                    );
                }
                None => {}
            }
        }
        self.await_deadline(launch, since, node.map(AsRef::as_ref))
    }

    fn working_since(&self, launch: &Launch, node: &NodeView) -> Option<Time> {
        let healthy = self.fleet.healthy_since(node, self.health, self.now);
        healthy.filter(|_| shortfall(self.set, launch, node).is_none())
    }

    /// kubeadm starts the kubelet first, so a join that breaks off can leave a Ready Node.
    fn await_control_plane(&self, launch: &mut Launch, node: &NodeView, since: Time) -> Flow<()> {
        let Some(lack) = self.control_plane_lack(launch, node)? else {
            return Continue(());
        };
        let deadline = self.join_deadline(since);
        if self.now < deadline {
            let message = format!(
                "New node {} is healthy, but has {lack}. It has until {} to join the control plane.",
                node.name,
                moment(deadline)
            );
            let brief = format!("{} to join", launch.name);
            let wait = Wait::progress(Reason::AwaitingJoin, brief, message);
            return Break(wait.until(deadline).poll().into());
        }
        if let Some(circuit_breaker) = &self.circuit_breaker {
            return Break(circuit_breaker.clone().into());
        }
        // The cache may be behind on the role label.
        let fresh = known(self.facts.node.as_ref(), Query::Node)?.as_ref();
        match self.control_plane_lack(
            launch,
            fresh.filter(|it| it.uid == node.uid).unwrap_or(node),
        )? {
            Some(lack) => self.fail(
                launch,
                format!(
                    "the machine registered, but had {lack} within {}",
                    self.join_timeout
                ),
            ),
            None => Continue(()),
        }
    }

    fn control_plane_lack(&self, launch: &Launch, node: &NodeView) -> Flow<Option<&'static str>> {
        if !launch.control_plane {
            return Continue(None);
        }
        if !node.is_control_plane() {
            return Continue(Some("no control-plane role label"));
        }
        let member_health = known(self.facts.etcd.as_ref(), Query::Etcd)?;
        let member = match member_health
            .member_list
            .matching(&node.name, &node.addresses)
        {
            Match::One(id) => member_health.member_list.member(id),
            Match::None | Match::Ambiguous(_) => None,
        };
        let votes = member.is_some_and(|it| !it.learner && it.health == Health::Healthy);
        Continue(
            (!votes && member_health.expects_member_on(node)).then_some("no healthy etcd voter"),
        )
    }

    fn join_deadline(&self, since: Time) -> Time {
        let set = self
            .set
            .and_then(|set| set.metadata.name.as_deref())
            .unwrap_or_default();
        self.fleet.deadline(set, since, self.join_timeout)
    }

    fn await_deadline(
        &self,
        launch: &mut Launch,
        since: Time,
        node: Option<&NodeView>,
    ) -> Flow<()> {
        let deadline = self.join_deadline(since);
        let shortfall = node
            .filter(|it| it.is_ready())
            .and_then(|it| shortfall(self.set, launch, it));
        if self.now < deadline {
            let message = format!(
                "Machine {} ({}) has until {} to become a healthy Node.{}",
                launch.name,
                launch.provider_id,
                moment(deadline),
                shortfall
                    .map(|it| format!(" It is Ready, but {it}."))
                    .unwrap_or_default()
            );
            let wait = Wait::progress(
                Reason::AwaitingJoin,
                format!("{} to join", launch.name),
                message,
            )
            .until(deadline);
            return Break(
                if node.is_some() || launch.running {
                    wait
                } else {
                    wait.poll()
                }
                .into(),
            );
        }
        if let Some(circuit_breaker) = &self.circuit_breaker {
            return Break(circuit_breaker.clone().into());
        }
        // The cache may be behind, and only the API server can say that the Node is not healthy.
        let fresh = known(self.facts.node.as_ref(), Query::Node)?.as_ref();
        let fresh = fresh.filter(|node| launch.made(&node.name, &node.provider_id));
        if fresh.is_some_and(|node| self.working_since(launch, node).is_some()) {
            return Break(
                Wait::api_unavailable(format!(
                    "the watch of nodes has not yet shown {}",
                    launch.name
                ))
                .into(),
            );
        }
        if fresh.is_some_and(|node| self.fleet.awaits_probe(node, self.health)) {
            return Break(Wait::unprobed(&launch.name).into());
        }
        let timeout = self.join_timeout;
        let why = match (node, shortfall) {
            (_, Some(shortfall)) => format!("after {timeout}, its Node still {shortfall}"),
            (Some(_), None) => {
                format!("the machine registered, but did not become healthy within {timeout}")
            }
            (None, None) => format!("the machine did not register a Node within {timeout}"),
        };
        self.fail(launch, why)
    }

    /// A kubelet may not give itself most labels, and has no provider ID without a cloud controller.
    fn adopt(&self, launch: &Launch, node: &NodeView) -> Flow<()> {
        // A group labels its own nodes.
        if node.annotation(keys::LAUNCH) == Some(&launch.token) || !launch.group.is_empty() {
            return Continue(());
        }
        // The cache ignores status reports, so its version of the Node is not one to write against.
        let fresh = known(self.facts.node.as_ref(), Query::Node)?
            .as_ref()
            .filter(|fresh| fresh.uid == node.uid);
        if fresh.is_some_and(|fresh| fresh.annotation(keys::LAUNCH) == Some(&launch.token)) {
            return Continue(());
        }
        let mut patch = given::first_patch(fresh.unwrap_or(node), launch, self.set);
        if fresh.unwrap_or(node).provider_id.is_empty() {
            patch["spec"]["providerID"] = json!(launch.provider_id);
        }
        if fresh.unwrap_or(node).awaits_match() {
            patch["metadata"]["annotations"][keys::MACHINE_ID] = json!(launch.provider_id);
        }
        let set = self.set.and_then(|set| set.metadata.name.as_ref());
        for (key, value) in [
            (keys::LAUNCH, Some(&launch.token)),
            (keys::TEMPLATE, Some(&launch.template)),
            (keys::LOCATION, Some(&launch.location)),
            (keys::NODE_SET, set),
        ] {
            patch["metadata"]["annotations"][key] = json!(value);
        }
        self.facts.tried.act(Action::Adopt {
            node: node.name.clone(),
            patch,
        })
    }

    fn fail(&self, launch: &mut Launch, why: String) -> Flow<()> {
        launch.fail(why, self.now);
        Break(Next::Store)
    }
}
