//! Choosing a repair's next step, and letting it begin.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::shorten;
use noderepair_api::{Attempt, GroupRecord, Phase, Reason, Step, Time, Trigger, keys};
use noderepair_fleet::{SetState, Wait};
use noderepair_lifecycle::checks::{group, limits, quorum, slots, timer};
use noderepair_lifecycle::gates::{self, Checkpoint};
use noderepair_lifecycle::{Query, Repair};
use noderepair_runtime::{Next, known, unless};
use noderepair_teardown::etcd::Match;

use crate::Flow;
use crate::finish::conclude;

pub fn begin_next_step(repair: &mut Repair) -> Flow {
    require_target(repair)?;
    let Some(step) = next_step(repair)? else {
        // A relapse can rule out every step of a repair that was opened early.
        unless(timer::running(repair).filter(|_| repair.object.timer_ends_at().is_some()))?;
        let tried = repair.status.attempts.iter();
        let tried = tried.map(|it| format!("{}: {}", it.step, it.given_up));
        let message = format!(
            "No step is left for node {}. {}. {}",
            repair.node_name(),
            shorten(&tried.collect::<Vec<_>>().join(". "), 600),
            way_on(repair)
        );
        conclude(repair, Phase::Failed, Reason::StepsExhausted, message);
        return Continue(());
    };
    repair.status.step = Some(step);
    gates::check(repair, Checkpoint::Start(step))?;
    take_slot(repair, Some(step))?;
    if step.retires() {
        record_group(repair)?;
    }
    push_attempt(repair, step, Some(repair.now), "");
    Break(Next::Store)
}

/// What a person can do about a repair that has failed.
pub fn way_on(repair: &Repair) -> String {
    let lead = match repair.object.is_maintenance() {
        true => "To go on with the planned work on the other nodes",
        false => "No other repair opens for it until it recovers. To try again",
    };
    format!("{lead}: noderepair cancel {}", repair.name())
}

/// Takes back a slot that the repair gave up while it was blocked.
pub fn resume(repair: &mut Repair) -> Flow {
    if repair.status.slot.is_some() || !slots::is_needed(repair) {
        return Continue(());
    }
    gates::check(repair, Checkpoint::Resume)?;
    take_slot(repair, None)?;
    Break(Next::Store)
}

/// The caller stores at once, because other admissions count the slot as taken from then on.
fn take_slot(repair: &mut Repair, step: Option<Step>) -> Flow {
    limits::check(repair, repair.repairs, step)?;
    let listed = known(repair.facts.repairs.as_ref(), Query::Repairs)?;
    limits::check(repair, listed, step)?;
    repair.status.slot = repair.status.slot.or(Some(slots::wanted(repair)));
    Continue(())
}

/// Other repairs must know the group from the moment that this one holds a slot. The record is stored
/// only with the admission, so that a group that is mended meanwhile is read again.
pub fn record_group(repair: &mut Repair) -> Flow {
    if repair.has_groups() && repair.status.machine.group.is_none() {
        let group = group::find(repair)?;
        repair.status.machine.group =
            Some(group.map_or_else(GroupRecord::default, |it| GroupRecord {
                id: it.id.clone(),
                desired: it.desired,
                members: it.members.clone(),
                ..GroupRecord::default()
            }));
    }
    Continue(())
}

/// Stored rather than looked up, so that repairs in a queue agree on their order.
pub fn note_node_health(repair: &mut Repair) {
    let is_failing = (repair.set_state()).is_some_and(|set| set.is_failing(repair.node_name()));
    let is_unhealthy = is_failing || !repair.node.is_some_and(|node| node.is_ready());
    // Planned work waits for such a node to be repaired.
    repair.status.node_was_unhealthy = is_unhealthy && !repair.object.is_maintenance();
}

/// Settles the steps, skips those that a relapse rules out, and gives the first that remains.
pub fn next_step(repair: &mut Repair) -> Flow<Option<Step>> {
    if !repair.status.started() {
        repair.status.steps = steps(repair)?;
        repair.status.attempts.clear();
        repair.status.machine.group = None;
        if let Some((cured_by, why)) = relapse(repair) {
            for step in repair.status.steps.clone().into_iter().take(cured_by + 1) {
                push_attempt(repair, step, None, &why);
            }
        }
        repair.note_readings();
    }
    let tried = repair.status.attempts.len();
    Continue(repair.status.steps.get(tried).copied())
}

pub fn push_attempt(repair: &mut Repair, step: Step, started_at: Option<Time>, given_up: &str) {
    repair.store_attempt();
    repair.attempt = Attempt {
        started_at,
        given_up: given_up.into(),
        ..Attempt::new(step)
    };
    repair.status.attempts.push(repair.attempt.clone());
}

/// The steps to try, each of which the set can do.
fn steps(repair: &Repair) -> Flow<Vec<Step>> {
    let own = repair.object.spec.steps.as_ref().map(|it| it.to_vec());
    let steps = own.or(repair.set.map(|set| set.spec.steps()));
    let steps = steps.unwrap_or_default();
    let (node, set) = (repair.node_name(), &repair.status.node_set);
    let refusal = match repair.set {
        Some(_) if steps.is_empty() => Some(format!(
            "NodeSet {set} has no provider and names no steps. Give it spec.provider or spec.repair.steps."
        )),
        Some(object) => steps
            .iter()
            .find_map(|step| object.spec.obstacle(*step))
            .map(|why| format!("NodeSet {set} cannot do this: {why}.")),
        None if steps.is_empty() => Some(format!(
            "No NodeSet selects node {node}, and spec.steps is not set. Create a NodeSet, or a repair with the step Drain, PowerCycle or Remove."
        )),
        None => steps
            .iter()
            .find(|step| !step.needs_no_set())
            .map(|step| format!("{step} needs a NodeSet, and none selects node {node}.")),
    };
    refusal.map_or(Continue(steps), |why| {
        let brief = "a NodeSet that can do the steps";
        Break(Wait::stalled(Reason::StepUnsupported, brief, why).into())
    })
}

/// The index of the furthest step that cured this machine too recently to be believed.
fn relapse(repair: &Repair) -> Option<(usize, String)> {
    let (target, window) = (&repair.status.target, repair.policy.repair.relapse_window);
    repair.set_state().filter(|_| repair.is_health())?;
    let findings = repair.findings().into_iter().map(|it| it.since);
    let onset = findings.chain(repair.object.seniority().0).min()?;
    let cures = repair.peers().filter_map(|peer| {
        let (state, theirs) = (peer.state(), &peer.state().target);
        let (step, name) = (state.attempts.last()?.step, peer.name());
        let same_machine = theirs.is_machine(&target.provider_id);
        let is_cure = peer.spec.trigger == Trigger::Health
            && state.phase == Phase::Succeeded
            && (theirs.node_uid == target.node_uid || same_machine)
            && onset < state.finished_at? + window
            && !step.retires();
        let index = repair.status.steps.iter().position(|it| *it == step)?;
        let why =
            format!("skipped, as the node failed again within {window} of the {step} by {name}");
        is_cure.then_some((index, why))
    });
    cures.max()
}

/// A Node that nothing remembers can still be purged by name, with `assumePoweredOff`.
pub fn require_target(repair: &mut Repair) -> Flow {
    let (name, spec) = (repair.node_name(), &repair.object.spec);
    if !repair.status.target.node_uid.is_empty() || repair.status.started() {
        return Continue(());
    }
    let removes = spec.steps.as_deref() == Some(&[Step::Remove]);
    if !(removes && spec.assume_powered_off) {
        let mut message =
            format!("There is no Node named {name}. The repair starts if one appears.");
        if removes {
            message += " To purge what it left behind, set spec.assumePoweredOff.";
        }
        return Break(Wait::stalled(Reason::NodeNotFound, format!("node {name}"), message).into());
    }
    repair.status.target.hostname = name.into();
    repair.status.target.k3s = repair.fleet.nodes().any(|node| node.is_k3s());
    recognize_lost_member(repair)
}

/// Whether a node known only by its name was in the control plane.
fn recognize_lost_member(repair: &mut Repair) -> Flow {
    if let Some(Err(why)) = &repair.facts.etcd
        && why.reason == Reason::EtcdAccess
    {
        let holds_workers = |set: &SetState| {
            !set.object.spec.launches_control_plane()
                && set.nodes().all(|node| !node.is_control_plane())
        };
        if repair.set_state().is_some_and(holds_workers)
            || repair.fleet.nodes().all(|node| !node.is_control_plane())
        {
            return Continue(());
        }
        let message = format!(
            "Only etcd can tell whether {} was a member. {} If it was a worker, label this repair {}=NAME with its NodeSet instead.",
            repair.node_name(),
            why.message,
            keys::NODE_SET
        );
        let why = why.clone();
        return Break(Wait { message, ..why }.into());
    }
    let members = &quorum::member_health(repair)?.member_list;
    repair.status.target.control_plane |= members.matching(repair.node_name(), &[]) != Match::None;
    Continue(())
}
