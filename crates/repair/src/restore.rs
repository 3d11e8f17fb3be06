//! A repair that was restored from a backup, without its status.
//!
//! The backup may be of any age, and the original may have gone on, or ended, after it was made. So
//! its record says only what the repair was about. Whether work is left is read from the cluster.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::moment;
use noderepair_api::{
    Decision, Duration, Launch, NodeSet, Phase, ProviderSpec, Reason, Record, Request, Step, keys,
};
use noderepair_cloud::{Machine, MachineState};
use noderepair_fleet::Wait;
use noderepair_lifecycle::checks::limits;
use noderepair_lifecycle::checks::machine::{self, Presence};
use noderepair_lifecycle::{Query, Repair};
use noderepair_pods::node_patch::NodePatch;
use noderepair_provisioning::launch;
use noderepair_runtime::{Next, known};

use crate::Flow;
use crate::admission::push_attempt;
use crate::finish::conclude;

/// A restore may bring the repairs back before their sets.
const SET_FOLLOWS_WITHIN: Duration = Duration::minutes(2);

/// Gives the repair a status again. Until that is done, nothing of it is stored.
pub fn restore(repair: &mut Repair) -> Flow {
    let Some(record) = repair.object.restored_from() else {
        return Continue(());
    };
    let before = (repair.status.clone(), repair.attempt.clone());
    let restored = take_up(repair, record);
    if restored.is_break() {
        // A query needs the record's target and provider, but a wait is stored.
        if matches!(restored, Break(Next::Wait(_))) {
            (repair.status, repair.attempt) = before;
        }
        return restored;
    }
    Break(Next::Store)
}

fn take_up(repair: &mut Repair, record: Record) -> Flow {
    let uid = &record.status.target.node_uid;
    let named = repair.read_node(repair.node_name())?;
    repair.node = named.filter(|node| node.uid == *uid || uid.is_empty());
    let decision = record.status.decision;
    repair.status = noderepair_api::NodeRepairStatus {
        decision: None,
        ..record.status
    };
    repair.status.target.node_name = repair.node_name().into();
    if let Some(attempt) = repair.status.attempts.last() {
        (repair.attempt, repair.status.step) = (attempt.clone(), Some(attempt.step));
    }
    if let Some(outcome) = &repair.status.outcome {
        (repair.status.phase, repair.status.decision) = (outcome.phase, decision);
        let holds_node =
            outcome.phase != Phase::Failed || repair.has_patched_target(&NodePatch::ALL);
        // Failed planned work keeps its set stopped, even once its node has been replaced.
        if !repair.object.is_maintenance() {
            repair.status.released_at = (!holds_node).then_some(repair.now);
        }
        return Continue(());
    }
    // The backup is from before the original began, but the Node shows that it did.
    let has_begun = !repair.status.started() && repair.has_patched_target(&NodePatch::ALL);
    if let Some(node) = repair.node.filter(|_| has_begun) {
        let set = repair.selecting_sets().first().copied().unwrap_or_default();
        (repair.status.target, repair.status.node_set) = (node.target(), set.into());
    }
    repair.set = repair.read_set(&repair.status.node_set)?;
    repair.follow_policy();
    let committed = decision == Some(Decision::Committed);
    if is_half_done(repair, committed)? {
        await_set(repair)?;
        resume(repair)?;
        if committed {
            repair.policy.cleanup = repair.policy.cleanup.and(record.cleanup);
        }
        // What has taken the name of a Node that was being retired is its successor.
        if committed || named.is_some_and(|it| repair.node.is_none() && !repair.is_same_machine(it))
        {
            repair.status.decision = Some(Decision::Committed);
        }
    } else {
        if has_begun {
            push_attempt(repair, Step::Drain, Some(repair.now), "");
        }
        abandon(repair);
    }
    Continue(())
}

/// Whether the original provably never ended, in a step that can go on without acting twice.
fn is_half_done(repair: &Repair, committed: bool) -> Flow<bool> {
    let step = repair.attempt.step;
    // The original may have gone on from a Drain to the step after it.
    let is_last = repair.status.attempts.len() >= repair.status.steps.len();
    let can_resume =
        repair.status.started() && (step.retires() || (step == Step::Drain && is_last));
    if !can_resume || has_rival(repair) {
        return Continue(false);
    }
    Continue(match repair.node {
        Some(node) => {
            let id = &repair.status.target.provider_id;
            let is_its = repair.provider_can(|it| it.machine_id(&node.target()) == *id);
            (committed || repair.has_patched(node, &NodePatch::ALL))
                && (node.provider_id == *id || is_its || node.awaits_match())
        }
        None if step == Step::Replace => {
            await_set(repair)?;
            let is_unclaimed = |launch: &Launch| {
                let node = repair.fleet.node_of_launch(launch);
                node.is_none_or(|node| node.annotation(keys::LAUNCH).is_none())
            };
            repair.patched_nodes().next().is_some()
                || earlier_launch(repair)?.as_ref().is_some_and(is_unclaimed)
        }
        None => false,
    })
}

fn has_rival(repair: &Repair) -> bool {
    limits::rivals::<()>(repair, &repair.peers().collect::<Vec<_>>()).is_break()
}

fn await_set(repair: &Repair) -> Flow {
    let until = repair.object.seniority().0.unwrap_or_default() + SET_FOLLOWS_WITHIN;
    if repair.set.is_some() || repair.status.node_set.is_empty() || repair.now >= until {
        return Continue(());
    }
    let message = format!(
        "The repair was restored from a backup. NodeSet {} has until {} to be restored too.",
        repair.status.node_set,
        moment(until)
    );
    let wait = Wait::progress(Reason::Progressing, "its NodeSet", message);
    Break(wait.until(until).into())
}

fn resume(repair: &mut Repair) -> Flow {
    // Its claims may be gone by now, but the data that it was kept for is not.
    if !repair.attempt.machine.machine_kept.is_empty() {
        let now = Some(repair.now);
        let attempt = &mut repair.attempt;
        (attempt.machine.released_at, attempt.machine.disposed_at) = (now, now);
        attempt.cleanup.deregistered_at = now;
    }
    if repair.attempt.step != Step::Replace {
        return Continue(());
    }
    // Credentials for another project list no earlier launch either. They are tried first, or a
    // list from before they were mended would be believed.
    let presence = machine::presence(repair)?;
    let earlier = earlier_launch(repair)?;
    if earlier.is_none()
        && repair.node.is_some()
        && !repair.object.spec.assume_powered_off
        && let Presence::Unknown(why) = presence
        && why.reason == Reason::MachineNotFound
    {
        let message = format!(
            "{} If the machine is gone, set this repair's spec.assumePoweredOff.",
            why.message
        );
        return Break(Wait { message, ..why }.into());
    }
    let template = repair.set.and_then(|set| set.spec.template.as_ref());
    let has_join_token = template.is_some_and(|it| it.bootstrap.kubeadm.is_some());
    if let Some(mut launch) = earlier {
        launch.has_join_token = has_join_token;
        repair.status.machine.launches.push(launch);
    }
    // Whether the group grew shows in its size, as after a request whose answer was lost.
    let comes_first = repair.is_live() && !repair.group_deletes();
    let (now, has_left) = (repair.now, repair.node.is_none());
    if let Some(group) = &mut repair.status.machine.group {
        group.grew |= comes_first;
        group.growth = group.grew.then(|| Request::at(now));
        group.left_at = has_left.then_some(now);
    }
    Continue(())
}

/// The machine that the original launched, if the provider has one.
fn earlier_launch(repair: &Repair) -> Flow<Option<Launch>> {
    let can_launch = |set: &&NodeSet| set.spec.provider.iter().any(ProviderSpec::can_launch);
    let Some(set) = repair.set.filter(can_launch) else {
        return Continue(None);
    };
    let label = repair.replaces_label();
    let has_node = |id: &str| repair.fleet.nodes_of_machine(id).next().is_some();
    // One that has been retired since is kept for its data, and is nobody's successor.
    let is_retired = |machine: &Machine| {
        machine.state == MachineState::Off && !has_node(&machine.provider_id)
            || repair.peers().any(|it| {
                it.state().committed() && it.state().target.is_machine(&machine.provider_id)
            })
    };
    let machine = known(repair.facts.set_machines.as_ref(), Query::SetMachines)?
        .iter()
        .filter(|machine| {
            machine.labels.get(keys::REPLACES) == Some(&label) && !is_retired(machine)
        })
        .max_by_key(|machine| (has_node(&machine.provider_id), machine.created_at));
    // A machine of 0.1.0 lacks the label, and one at the set's former provider is not listed.
    let by_annotation = || {
        let node = (repair.patched_nodes()).find(|node| node.name != repair.node_name())?;
        Some(Launch {
            name: node.name.clone(),
            token: node.annotation(keys::LAUNCH)?.into(),
            provider_id: node.provider_id.clone(),
            control_plane: node.is_control_plane(),
            ..Launch::default()
        })
    };
    let recovered = machine.map(|machine| launch::recover(set, machine));
    Continue(recovered.or_else(by_annotation))
}

/// Does nothing more than take back what the original left.
fn abandon(repair: &mut Repair) {
    let patched = repair.has_patched_target(&NodePatch::ALL);
    let request = Some(Request::at(repair.attempt.started_at.unwrap_or(repair.now)));
    if patched && repair.attempt.step == Step::PowerCycle && repair.policy.provider.is_some() {
        repair.attempt.machine.power_off.clone_from(&request);
    }
    // Resuming what was never suspended changes nothing, but a rival's suspension must stand.
    if (patched || !has_rival(repair)) && repair.provider_can(|it| it.suspends_auto_healing) {
        repair.status.machine.auto_healing_suspended = request;
    }
    repair.status.machine.group = None;
    repair.status.decision = Some(Decision::Cancelled);
    let message = "The repair was restored from a backup, and may have run already, so it is not carried out. \
            If it is still wanted, create it anew.";
    conclude(repair, Phase::Cancelled, Reason::Restored, message.into());
}
