//! The nodes that the set has launched stay its members, with the template's labels and taints.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::some_of;
use noderepair_api::{Given, Launch, NodeSet, Reason, keys};
use noderepair_fleet::{Fleet, NodeView, Wait};
use noderepair_provisioning::given;
use noderepair_runtime::{Next, unless};
use serde_json::{Value, json};

use super::{Action, Flow, Set};

/// How many Nodes one action changes.
pub(super) const AT_ONCE: usize = 50;

fn has_labels(node: &NodeView, given: &Given) -> bool {
    let mut labels = given.labels.iter();
    labels.all(|(key, value)| node.labels.get(key) == Some(value))
}

fn has_lost_a_label(node: &NodeView) -> bool {
    given::of(node).is_some_and(|given| !has_labels(node, &given))
}

/// The patch that a Node which the set has launched is owed, if any.
pub fn relabelling(set: &NodeSet, fleet: &Fleet, node: &NodeView) -> Option<Value> {
    let wanted = set.spec.template.as_ref()?.given();
    let given = given::of(node)?;
    if node.annotation(keys::NODE_SET) != set.metadata.name.as_deref() {
        return None;
    }
    let selects = |set: &NodeSet| set.spec.selector.matches(&node.labels);
    let has = |given| has_labels(node, given);
    let is_owed = if selects(set) {
        given != wanted && node.hold().is_none()
    } else if fleet
        .sets()
        .any(|(name, other)| Some(name) != set.metadata.name.as_deref() && selects(&other.object))
    {
        // Or the node would be taken back if its new set were ever deleted.
        let (version, annotations) = (&node.resource_version, json!({keys::NODE_SET: null}));
        return Some(json!({"metadata": {"resourceVersion": version, "annotations": annotations}}));
    } else {
        // If the selector has changed with the template's labels, even a held node must follow.
        !has(&wanted) && (node.hold().is_none() || has(&given))
    };
    is_owed.then(|| {
        let mut patch = given::patch(node, &wanted);
        patch["metadata"]["resourceVersion"] = json!(node.resource_version);
        patch
    })
}

impl<'a> Set<'a> {
    pub(super) fn relabel(&self) -> Flow {
        let (fleet, state) = (self.fleet, self.state);
        let Some(template) = &self.spec.template else {
            return Continue(());
        };
        let current = json!(template.given()).to_string();
        let template_changed = fleet.given_by(self.name).any(|it| it != current);
        let members = template_changed.then(|| state.nodes());
        // A node that has been replaced since it left would make the set shed another.
        let replicas = self.spec.replicas;
        let is_full = replicas.is_some_and(|it| self.plan.size >= it as usize);
        let is_replaced = |node: &NodeView| {
            is_full
                && has_lost_a_label(node)
                && fleet.sets_of(&node.name).next().is_none()
                && !state.is_on_trial(node)
        };
        let mut stale: Vec<_> = members
            .into_iter()
            .flatten()
            .chain(state.unselected().filter(|node| !is_replaced(node)))
            .filter(|node| relabelling(self.object, fleet, node).is_some())
            .map(|node| (node.name.clone(), node.uid.clone()))
            .collect();
        stale.sort();
        stale.truncate(AT_ONCE);
        if stale.is_empty() {
            return Continue(());
        }
        self.facts.tried.act(Action::Relabel(stale))
    }

    /// The launched nodes that no set selects, and that nobody has held or is seeing to.
    fn excluded(&self) -> Vec<&'a NodeView> {
        let (fleet, state) = (self.fleet, self.state);
        let is_leaving = |node: &NodeView| {
            let mut repairs = self.repairs.iter();
            node.deleting || repairs.any(|it| it.node_uid() == node.uid && it.state().committed())
        };
        let nodes = state.unselected().map(AsRef::as_ref);
        nodes
            .filter(|node| fleet.sets_of(&node.name).next().is_none() && node.hold().is_none())
            .filter(|node| !state.is_on_trial(node) && !is_leaving(node))
            .collect()
    }

    /// A node that the selector excludes soon after it joined, with no edit of the set, was a failed
    /// launch. Its successors would go the same way, so it must count toward `maxFailedLaunches`.
    pub(super) fn take_back_excluded(&mut self) -> Flow {
        let window = self.spec.repair.relapse_window;
        let mut results = self.status.history.launches.iter();
        let mut excluded = self.excluded();
        excluded.retain(|node| !has_lost_a_label(node));
        let found = results.find_map(|result| {
            let node = excluded.iter().find(|node| node.uid == result.node_uid)?;
            (result.failure.is_none() && self.now < result.ended_at + window)
                .then_some((result, node))
        });
        let is_busy = |launch: &Launch| launch.unwanted && launch.in_flight();
        let Some((result, node)) = found.filter(|_| !self.status.launches.iter().any(is_busy))
        else {
            return Continue(());
        };
        unless(self.state.circuit_breaker(self.now))?;
        unless(self.streak().stop(self.object))?;
        self.confirm()?;
        let mut launch = Launch {
            name: result.name.clone(),
            token: result.token.clone(),
            epoch: result.epoch.clone(),
            provider_id: node.provider_id.clone(),
            control_plane: node.is_control_plane(),
            ..Launch::default()
        };
        let why = "its Node got a label that the set's selector excludes";
        launch.fail(why, self.now);
        self.status.launches.retain(|it| it.token != launch.token);
        self.status.launches.push(launch);
        Break(Next::Store)
    }

    /// How many machines the set lacks. It launches none in the place of an excluded node, which may
    /// be serving, and whose successor might be excluded too.
    pub(super) fn missing(&self) -> Flow<usize> {
        let wanted = self.spec.replicas.unwrap_or_default() as usize;
        let excluded = self.excluded();
        let missing = wanted.saturating_sub(self.plan.size + excluded.len());
        if missing == 0 {
            self.unless_excluded()?;
        }
        Continue(missing)
    }

    pub(super) fn unless_excluded(&self) -> Flow {
        let excluded = self.excluded();
        if excluded.is_empty() {
            return Continue(());
        }
        let message = format!(
            "The set launched {}, which its selector excludes and no other set selects. Mend the labels or the selector, \
             or give a node up: kubectl annotate node NAME {}-",
            some_of(excluded.iter().map(|node| &node.name)),
            keys::NODE_SET
        );
        Break(Wait::stalled(Reason::NodesExcluded, "", message).into())
    }
}
