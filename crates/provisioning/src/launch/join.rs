//! From a record to a healthy Node.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::moment;
use noderepair_api::{Duration, Launch, NodeSet, Reason, Role, Time, keys};
use noderepair_cloud::MachineState;
use noderepair_fleet::{NodeView, Wait, skew};
use noderepair_runtime::{Next, known, unless};
use noderepair_teardown::etcd::{Health, Match};
use serde_json::json;

use super::{Action, Flow, Query, Snapshot, found, launches_in_steps};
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
        self.revoke_join_token(launch)?;
        self.remove_user_data(launch)
    }

    fn create(&self, launch: &mut Launch) -> Flow<()> {
        let template = self.set.and_then(|set| set.spec.template.as_ref());
        let Some((set, template)) = self.set.zip(template) else {
            launch.unwanted = true;
            return Break(Next::Store);
        };
        let allowed =
            template.locations.is_empty() || template.locations.contains(&launch.location);
        let preferred = allowed.then_some(&launch.location);
        let candidates = preferred.into_iter().chain(&template.locations);
        let candidates = candidates.filter(|it| !launch.sold_out.contains(it));
        let is_passed_over = |it: &&String| !launch.pinned && self.facts.closed.contains(it);
        let Some(location) = candidates.min_by_key(is_passed_over).cloned() else {
            let why = format!("no location has a machine to give ({})", launch.message);
            return self.fail(launch, why);
        };
        let action = self.facts.tried.first(Action::Create {
            location: location.clone(),
        })?;
        launch.provider.clone_from(&set.spec.provider);
        launch.location = location;
        launch.message.clear();
        launch.epoch = set.launch_epoch();
        launch.given = template.given();
        launch.template = set.spec.template_hash();
        launch.version = template.version.clone().unwrap_or_default();
        launch.control_plane = template.role == Role::ControlPlane;
        launch.has_join_token |= template.bootstrap.kubeadm.is_some();
        launch.has_user_data |= launches_in_steps(launch.provider.as_ref());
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
            let (wanted, actual) = (&launch.version, &node.kubelet_version);
            let minors = skew::minor(wanted).zip(skew::minor(actual));
            if minors.is_some_and(|(wanted, actual)| wanted != actual) {
                let why = format!("its kubelet is {actual}, but template.version is {wanted}");
                return self.fail(launch, why);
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
                let brief = format!("{} to stay healthy", node.name);
                let wait = Wait::progress(Reason::Stabilizing, brief, message);
                return Break(wait.ends_at(stable).into());
            }
        } else if !launch.running {
            match self.machine()? {
                Some(machine) => match &machine.state {
                    MachineState::Broken(why) => {
                        // Nova meets Cinder's quotas only after it has accepted the launch.
                        launch.over_quota = why.to_lowercase().contains("quota");
                        return self.fail(launch, why.clone());
                    }
                    MachineState::Off
                        if launches_in_steps(launch.provider.as_ref())
                            && self.now < self.join_deadline(since) =>
                    {
                        let location = launch.location.clone();
                        self.facts.tried.act(Action::Create { location })?;
                    }
                    state => {
                        launch.running = *state == MachineState::Running;
                        found(launch, machine, self.now);
                    }
                },
                None if self.now >= since + LISTING_LAG => {
                    return self.fail(launch, "the provider accepted the machine, but has none");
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
            return Break(
                awaiting_join(launch, message)
                    .ends_at(deadline)
                    .poll()
                    .into(),
            );
        }
        unless(self.circuit_breaker.clone())?;
        // The cache may be behind on the role label.
        let fresh = self.fresh_node()?.filter(|it| it.uid == node.uid);
        let Some(lack) = self.control_plane_lack(launch, fresh.unwrap_or(node))? else {
            return Continue(());
        };
        let timeout = self.join_timeout;
        let why = format!("the machine registered, but had {lack} within {timeout}");
        self.fail(launch, why)
    }

    fn control_plane_lack(&self, launch: &Launch, node: &NodeView) -> Flow<Option<&'static str>> {
        if !launch.control_plane {
            return Continue(None);
        }
        if !node.is_control_plane() {
            return Continue(Some("no control-plane role label"));
        }
        let member_health = known(self.facts.etcd.as_ref(), Query::Etcd)?;
        let members = &member_health.member_list;
        let member = match members.matching(&node.name, &node.addresses) {
            Match::One(id) => members.member(id),
            Match::None | Match::Ambiguous(_) => None,
        };
        let votes = member.is_some_and(|it| !it.learner && it.health == Health::Healthy);
        let lacks_voter = !votes && member_health.expects_member_on(node);
        Continue(lacks_voter.then_some("no healthy etcd voter"))
    }

    fn join_deadline(&self, since: Time) -> Time {
        let set = self.set_name().unwrap_or_default();
        self.fleet.deadline(set, since, self.join_timeout)
    }

    fn await_deadline(
        &self,
        launch: &mut Launch,
        since: Time,
        node: Option<&NodeView>,
    ) -> Flow<()> {
        let deadline = self.join_deadline(since);
        let ready = node.filter(|it| it.is_ready());
        let shortfall = ready.and_then(|it| shortfall(self.set, launch, it));
        if self.now < deadline {
            let remark = shortfall.map(|it| format!(" It is Ready, but {it}."));
            let message = format!(
                "Machine {} ({}) has until {} to become a healthy Node.{}",
                launch.name,
                launch.provider_id,
                moment(deadline),
                remark.unwrap_or_default()
            );
            let wait = awaiting_join(launch, message).ends_at(deadline);
            let is_up = node.is_some() || launch.running;
            return Break(if is_up { wait } else { wait.poll() }.into());
        }
        unless(self.circuit_breaker.clone())?;
        // The cache may be behind, and only the API server can say that the Node is not healthy.
        let fresh = self.fresh_node()?;
        let fresh = fresh.filter(|node| launch.made(&node.name, &node.provider_id));
        if fresh.is_some_and(|node| self.working_since(launch, node).is_some()) {
            let why = format!("the watch of nodes has not yet shown {}", launch.name);
            return Break(Wait::api_unavailable(why).into());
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
        let fresh = self.fresh_node()?.filter(|fresh| fresh.uid == node.uid);
        let latest = fresh.unwrap_or(node);
        if latest.annotation(keys::LAUNCH) == Some(&launch.token) {
            return Continue(());
        }
        let mut patch = given::first_patch(latest, launch, self.set);
        if latest.provider_id.is_empty() {
            patch["spec"]["providerID"] = json!(launch.provider_id);
        }
        let annotations = &mut patch["metadata"]["annotations"];
        if latest.awaits_match() {
            annotations[keys::MACHINE_ID] = json!(launch.provider_id);
        }
        annotations[keys::LAUNCH] = json!(launch.token);
        annotations[keys::TEMPLATE] = json!(launch.template);
        annotations[keys::LOCATION] = json!(launch.location);
        annotations[keys::NODE_SET] = json!(self.set_name());
        let node = node.name.clone();
        self.facts.tried.act(Action::Adopt { node, patch })
    }
}

fn awaiting_join(launch: &Launch, message: String) -> Wait {
    let brief = format!("{} to join", launch.name);
    Wait::progress(Reason::AwaitingJoin, brief, message)
}
