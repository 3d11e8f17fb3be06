//! The life of one launch, as pure decisions. Repairs and sets share them.

mod discard;
pub mod group;
mod join;
mod places;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use noderepair_api::{
    Duration, HealthPolicy, Launch, NodeRepair, NodeRepairSpec, NodeSet, Phase, ProviderSpec,
    Reason, Step, Steps, Template, Time, Trigger, conditions::moment, keys,
};
use noderepair_cloud::{ErrorKind, Group, Machine, capabilities};
use noderepair_fleet::{Fleet, NodeView, Wait};
use noderepair_runtime::{Expires, Fact, Lifetime, Next, Tried, known};
use noderepair_teardown::etcd::{Datastore, Health, MemberHealth};
use serde_json::Value;

use crate::Failure;
use crate::deletion::ContentsByName;
pub use join::shortfall;
pub use places::sole_places;

/// Keeps a record small. Providers list the primary addresses first.
const ADDRESSES_KEPT: usize = 64;

pub type Flow<T> = noderepair_runtime::Flow<T, Query, Action>;

/// The facts of a launch that this reconcile has read nothing about.
pub static NOTHING_READ: std::sync::LazyLock<Facts> = std::sync::LazyLock::new(Facts::default);

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    /// The machine that carries the launch's token.
    Machine,
    /// The Node of the machine's name.
    Node,
    /// The phase of the NodeRepair that removes the machine.
    Removal,
    Etcd,
    /// The group that launched the machine.
    Group,
    /// Whether the provider sees any of these machines.
    AnySeen(Vec<String>),
    /// What the cluster has under this node name.
    Contents(String),
}

impl Expires for Query {
    fn lifetime(&self) -> Lifetime {
        match self {
            Self::Node => Lifetime::Intent,
            Self::Etcd => Lifetime::Quorum,
            _ => Lifetime::Other,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Create {
        location: String,
    },
    /// Gives the new Node its labels.
    Adopt {
        node: String,
        patch: Value,
    },
    RevokeJoinToken,
    RemoveUserData,
    SaveEvidence,
    Delete,
    LeaveGroup {
        shrink: bool,
    },
    /// Opens a Remove for the machine's Node.
    OpenRemoval,
    /// Removes the etcd member that an unfinished join left.
    RemoveMember(u64),
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub machine: Fact<Option<Machine>>,
    pub node: Fact<Option<NodeView>>,
    pub removal: Fact<Option<Phase>>,
    pub etcd: Fact<MemberHealth>,
    pub any_seen: Fact<bool>,
    pub group: Fact<Group>,
    pub contents: ContentsByName,
    pub tried: Tried<Action>,
    /// The locations that have told this reconcile to come back later.
    pub closed: Vec<String>,
}

impl Facts {
    pub fn forget(&mut self, query: &Query) {
        match query {
            Query::Machine => self.machine = None,
            Query::Node => self.node = None,
            Query::Removal => self.removal = None,
            Query::Etcd => self.etcd = None,
            Query::Group => self.group = None,
            Query::AnySeen(_) => self.any_seen = None,
            Query::Contents(name) => drop(self.contents.remove(name)),
        }
    }

    /// Forgets everything that was read, and keeps what was tried.
    fn forget_readings(&mut self) {
        *self = Self {
            tried: std::mem::take(&mut self.tried),
            closed: std::mem::take(&mut self.closed),
            ..Self::default()
        };
    }
}

/// Everything that a decision about a launch may know.
pub struct Snapshot<'a> {
    /// `None` once the set has been deleted.
    pub set: Option<&'a NodeSet>,
    pub health: &'a HealthPolicy,
    pub join_timeout: Duration,
    /// Why a missed deadline proves nothing now, as while the breaker is open.
    pub circuit_breaker: Option<Wait>,
    /// Whether the launch's owner has grown a group, and so has something to give back.
    pub has_grown: bool,
    pub fleet: &'a Fleet,
    pub facts: &'a Facts,
    pub now: Time,
}

/// A new record. `entropy` makes its name and token unique, with no counter to lose in a restore.
pub fn record(set: &NodeSet, location: String, entropy: u128) -> Launch {
    const LETTERS: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";
    let text = |from: u32, length: u32| -> String {
        (from..from + length)
            .map(|index| char::from(LETTERS[(entropy.rotate_right(index * 5) & 31) as usize]))
            .collect()
    };
    let set_name = set.metadata.name.as_deref().unwrap_or_default();
    let prefix = set_name.replace('.', "-");
    Launch {
        name: format!("{prefix}-{}", text(17, 8)),
        token: text(0, 20),
        epoch: set.launch_epoch(),
        location,
        ..Launch::default()
    }
}

/// The record of a machine that the set has launched, where the first record is lost.
pub fn recover(set: &NodeSet, machine: &Machine) -> Launch {
    let label = |key: &str| machine.labels.get(key).cloned().unwrap_or_default();
    let template = set.spec.template.as_ref();
    Launch {
        name: machine.name.clone(),
        token: label(keys::LAUNCH),
        template: label(keys::TEMPLATE),
        epoch: set.launch_epoch(),
        provider: set.spec.provider.clone(),
        control_plane: set.spec.launches_control_plane(),
        given: template.map(Template::given).unwrap_or_default(),
        location: machine.location.clone().unwrap_or_default(),
        provider_id: machine.provider_id.clone(),
        has_user_data: launches_in_steps(set.spec.provider.as_ref()),
        addresses: addresses(machine),
        ..Launch::default()
    }
}

fn launches_in_steps(provider: Option<&ProviderSpec>) -> bool {
    provider.is_some_and(|it| capabilities(it).launches_in_steps)
}

/// A join waits for every etcd member, and etcd takes one learner at a time.
pub fn check_join(member_health: &MemberHealth) -> Result<(), Wait> {
    if member_health.other_datastore() == Some(Datastore::Sqlite) {
        let message = "No server can join a k3s cluster on SQLite. Restart its server with --cluster-init first.";
        return Err(
            Wait::stalled(Reason::LastControlPlane, "a shared datastore", message).back_off(),
        );
    }
    let members = &member_health.member_list.members;
    let in_the_way: Vec<_> = members
        .iter()
        .filter(|member| member.learner || member.health != Health::Healthy)
        .map(|member| member.label())
        .collect();
    if in_the_way.is_empty() || member_health.external {
        return Ok(());
    }
    let message = format!(
        "{} of {} etcd members are down or still joining ({}). No control-plane machine can join until they are mended or removed. \
         For a member whose Node is gone, create a NodeRepair of that name with the step Remove and assumePoweredOff.",
        in_the_way.len(),
        members.len(),
        in_the_way.join(", ")
    );
    Err(Wait::blocked(Reason::QuorumAtRisk, "every etcd member", message).back_off())
}

/// Takes in the result of an action.
pub fn note(
    launch: &mut Launch,
    facts: &mut Facts,
    action: Action,
    result: Result<Option<Machine>, Failure>,
    now: Time,
) {
    match (&action, &result) {
        (Action::Create { .. }, Ok(Some(machine))) => found(launch, machine, now),
        (Action::Create { location }, Err(failure)) if failure.had_no_effect() => {
            launch.requested_at = None;
            launch.message.clone_from(&failure.wait.message);
            match failure.kind {
                ErrorKind::SoldOut => launch.sold_out.push(location.clone()),
                ErrorKind::Conflict => facts.closed.push(location.clone()),
                ErrorKind::Rejected => launch.fail(&failure.wait.message, now),
                ErrorKind::NoRoom | ErrorKind::OverQuota => {
                    launch.no_room = failure.kind == ErrorKind::NoRoom;
                    launch.over_quota = true;
                    launch.fail(&failure.wait.message, now);
                }
                _ => {}
            }
        }
        (Action::Create { .. }, Err(failure)) => {
            launch.requested_at = Some(now);
            launch.message.clone_from(&failure.wait.message);
        }
        (Action::RevokeJoinToken, Ok(_)) => launch.has_join_token = false,
        (Action::RemoveUserData, Ok(_)) => launch.has_user_data = false,
        (Action::SaveEvidence, Ok(_)) => launch.evidence_at = Some(now),
        (Action::Delete, Ok(_)) => launch.deleted_at = Some(now),
        (Action::LeaveGroup { .. }, Ok(_)) => launch.left_group_at = Some(now),
        (Action::OpenRemoval, Ok(_)) => launch.removed_by = removal_name(launch),
        _ => {}
    }
    let failure = result.err().map(|failure| failure.wait);
    facts.tried.note(action, failure);
    facts.forget_readings();
}

/// The repair that removes the Node of a launch which `by` no longer wants.
pub fn removal(launch: &Launch, by: &str, set: &str) -> NodeRepair {
    let spec = NodeRepairSpec {
        node_name: launch.node_name.clone(),
        node_uid: launch.node_uid.clone(),
        trigger: Trigger::ScaleDown,
        steps: Some(Steps(vec![Step::Remove])),
        ..NodeRepairSpec::default()
    };
    let cause = format!("{by} launched this node, and no longer wants it");
    NodeRepair::opened(&removal_name(launch), spec, set, &cause)
}

/// Follows from the Node's UID, or a re-created Node's finished removal would pass for this one.
fn removal_name(launch: &Launch) -> String {
    let incident = noderepair_fleet::incident_name(&launch.name, &launch.node_uid, &[]);
    format!("{incident}-surplus")
}

fn found(launch: &mut Launch, machine: &Machine, now: Time) {
    launch.provider_id.clone_from(&machine.provider_id);
    launch.addresses = addresses(machine);
    launch.waiting_since.get_or_insert(now);
    launch.message.clear();
    if let Some(location) = &machine.location {
        launch.location.clone_from(location);
    }
}

fn await_outcome(launch: &Launch, expires_at: Time) -> Wait {
    let (name, by) = (&launch.name, moment(expires_at));
    let wait = |message: String| {
        Wait::blocked(Reason::ProviderUnavailable, "the provider", message).until(expires_at)
    };
    match launch.message.as_str() {
        "" => wait(format!(
            "The request for machine {name} got no answer. If no such machine shows by {by}, it had no effect."
        ))
        .back_off(),
        answer => wait(format!(
            "{answer}. If no machine {name} shows by {by}, the request had no effect."
        )),
    }
}

fn addresses(machine: &Machine) -> Vec<String> {
    let addresses = machine.addresses.iter().take(ADDRESSES_KEPT);
    addresses.map(ToString::to_string).collect()
}

impl Snapshot<'_> {
    fn machine(&self) -> Flow<Option<&Machine>> {
        known(self.facts.machine.as_ref(), Query::Machine).map_continue(Option::as_ref)
    }

    /// The Node of the launch's name, as the API server has it.
    fn fresh_node(&self) -> Flow<Option<&NodeView>> {
        known(self.facts.node.as_ref(), Query::Node).map_continue(Option::as_ref)
    }

    fn set_name(&self) -> Option<&str> {
        self.set?.metadata.name.as_deref()
    }

    fn fail(&self, launch: &mut Launch, why: impl Into<String>) -> Flow<()> {
        launch.fail(why, self.now);
        Break(Next::Store)
    }

    /// Learns what came of a request whose answer was lost. Afterwards the launch has its machine or
    /// the Node that it left, or has provably neither.
    fn resolve_lost_request(&self, launch: &mut Launch) -> Flow<()> {
        let is_lost = launch.provider_id.is_empty() && launch.node_uid.is_empty();
        let Some(requested_at) = launch.requested_at.filter(|_| is_lost) else {
            return Continue(());
        };
        let expires_at = self.fleet.request_expires_at(requested_at);
        let may_yet_arrive = self.now < expires_at;
        // A provider that is failing is asked at once, and then when its answer proves something.
        let location = launch.location.clone();
        let is_new = self
            .facts
            .tried
            .first::<Query>(Action::Create { location })
            .is_break();
        if may_yet_arrive && !is_new && !launch.message.is_empty() {
            return Break(await_outcome(launch, expires_at).into());
        }
        match self.machine()? {
            Some(machine) => found(launch, machine, self.now),
            None if may_yet_arrive => return Break(await_outcome(launch, expires_at).into()),
            None => {
                self.prove_gone(launch)?;
                return self.trace_by_node(launch);
            }
        }
        Continue(())
    }

    /// Whatever the provider answered, a Node that is older than the launch is not its result. The
    /// launch forgets that machine, so that it is neither adopted nor taken back.
    fn disown_older_node(&self, launch: &mut Launch) -> Flow<()> {
        let Some(started_at) = launch.started_at else {
            return Continue(());
        };
        let is_older = |node: &&Arc<NodeView>| {
            node.name != launch.name && self.fleet.existed_before(node, started_at)
        };
        let older = self
            .fleet
            .nodes_of_machine(&launch.provider_id)
            .find(is_older);
        let Some(node) = older.cloned() else {
            return Continue(());
        };
        let why = format!(
            "the provider answered with machine {}, which was node {} already",
            launch.provider_id, node.name
        );
        (launch.provider_id, launch.addresses, launch.requested_at) = Default::default();
        (launch.node_name, launch.node_uid) = Default::default();
        self.fail(launch, why)
    }

    /// A Node of the launch's name shows that the request did make a machine, which has gone since.
    /// Its provider ID is only the kubelet's word, and is left for the Node's removal to check.
    fn trace_by_node(&self, launch: &mut Launch) -> Flow<()> {
        let Some(node) = self.fresh_node()? else {
            launch.requested_at = None;
            return Continue(());
        };
        launch.node_name.clone_from(&node.name);
        launch.node_uid.clone_from(&node.uid);
        launch.addresses.clone_from(&node.addresses);
        if !launch.unwanted {
            launch.fail("the machine registered a Node, but is gone", self.now);
        }
        Break(Next::Store)
    }

    fn remove_user_data(&self, launch: &mut Launch) -> Flow<()> {
        // User data is stored only once there is a machine.
        launch.has_user_data &= !launch.provider_id.is_empty();
        match launch.has_user_data {
            true => self.facts.tried.act(Action::RemoveUserData),
            false => Continue(()),
        }
    }

    fn revoke_join_token(&self, launch: &Launch) -> Flow<()> {
        if launch.has_join_token {
            self.facts.tried.act(Action::RevokeJoinToken)
        } else {
            Continue(())
        }
    }
}
