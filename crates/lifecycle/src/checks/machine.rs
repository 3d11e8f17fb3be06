//! What the provider can tell of the machine. "Not found" counts as gone only with proof.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::some_of;
use noderepair_api::{Reason, same_machine};
use noderepair_cloud::{Machine, MachineState, capabilities};
use noderepair_fleet::Wait;
use noderepair_runtime::{Next, unless};

use super::powered_off;
use crate::{Flow, Owner, Query, Repair};

pub const OUTDATED_ASSUMPTION: &str = " spec.assumePoweredOff does not count, because the provider has shown the machine running since it was set. If the machine is off, first set it to false.";

pub enum Presence<'a> {
    Here(&'a Machine),
    /// Proven not to exist.
    Gone,
    Unknown(Wait),
}

pub fn presence<'a, A>(repair: &Repair<'a>) -> Flow<A, Presence<'a>> {
    let (node, id) = (repair.node_name(), &repair.status.target.provider_id);
    let stalled = |reason, brief: &str, message: String| {
        Continue(Presence::Unknown(Wait::stalled(reason, brief, message)))
    };
    let Some(provider) = &repair.policy.provider else {
        let message = format!("No provider can tell whether node {node} is powered off.");
        return stalled(Reason::FenceNeeded, "a person to power it off", message);
    };
    if id.is_empty() {
        let message = format!(
            "Node {node} has no spec.providerID, so its machine is unknown. Set it, or run a cloud controller."
        );
        return stalled(Reason::ProviderIdUnusable, "a usable providerID", message);
    }
    if let Some(why) = &repair.unmatched {
        return Continue(Presence::Unknown(why.clone()));
    }
    // A provider that knows machines by their node's name would now reach the new Node's machine.
    let by_name = capabilities(provider).goes_by_node_name();
    if by_name && repair.recreated_node.is_some() && repair.status.committed() {
        if repair.attempt.machine.fenced_at.is_some() {
            return Continue(Presence::Gone);
        }
        let message = format!(
            "Node {node} has registered anew, so machine {id} may now be a successor's, and is not powered off. If it is the old one, power it off and delete that Node."
        );
        return stalled(Reason::KubeletAlive, "a person to power it off", message);
    }
    if let Some(why_not) = shared(repair) {
        return Continue(Presence::Unknown(why_not));
    }
    match &repair.facts.machine {
        None => Break(Next::Read(Query::Machine)),
        Some(Ok(Some(machine))) => Continue(Presence::Here(machine)),
        Some(Err(wait)) => Continue(Presence::Unknown(wait.clone())),
        Some(Ok(None)) => prove_gone(repair),
    }
}

/// Why the target's provider ID may be another node's, if it may.
pub fn shared(repair: &Repair) -> Option<Wait> {
    let (node, id) = (repair.node_name(), &repair.status.target.provider_id);
    let names = repair.fleet.nodes_of_machine(id).map(|twin| &twin.name);
    let twins: Vec<_> = names.filter(|twin| *twin != node).collect();
    let message = match &repair.facts.machine {
        _ if !twins.is_empty() => format!(
            "Node {node} shares its providerID {id} with {}, so its machine is in doubt.",
            some_of(twins)
        ),
        Some(Ok(Some(Machine {
            node_name: Some(other),
            ..
        }))) if other != node => format!(
            "Node {node} has the providerID {id}, but the provider says that this is the machine of node {other}."
        ),
        _ => return None,
    };
    Some(Wait::stalled(Reason::ProviderIdUnusable, "a usable providerID", message).back_off())
}

/// Credentials for another project find no machine either.
fn prove_gone<'a, A>(repair: &Repair<'a>) -> Flow<A, Presence<'a>> {
    let (node, id) = (repair.node_name(), &repair.status.target.provider_id);
    let deleted_as_surplus = repair
        .peers()
        .flat_map(|peer| peer.launches())
        .chain(repair.set.into_iter().flat_map(|set| set.launches()))
        .any(|launch| same_machine(&launch.provider_id, id) && launch.deleted_at.is_some());
    let left_group = repair.group().is_some_and(|it| it.removal.is_some());
    let deletion = repair.attempt.machine.delete.as_ref();
    if deletion.is_some_and(|request| request.accepted_at.is_some())
        || deleted_as_surplus
        || (left_group && repair.group_deletes())
    {
        return Continue(Presence::Gone);
    }
    let why_not = |why: &str| {
        let message = format!(
            "The provider finds no machine {id} for node {node}, but {why}. Check that the credentials are for the right project."
        );
        let brief = "proof that the machine is gone";
        let wait = Wait::stalled(Reason::MachineNotFound, brief, message);
        Continue(Presence::Unknown(wait.back_off()))
    };
    // A Node stays Ready for a while after the power-off that comes before a deletion.
    if repair.is_live() && deletion.is_none() {
        return why_not("its kubelet still reports");
    }
    let provider = repair
        .policy
        .provider
        .as_ref()
        .map(capabilities)
        .unwrap_or_default();
    let siblings = repair
        .set_state()
        .map(|set| set.sibling_machines(id, |it| provider.machine_id(it)));
    let siblings = siblings.unwrap_or_default();
    // With no sibling machine to ask about, a machine that was seen off and then ordered deleted is let go.
    if deletion.is_some() && repair.attempt.machine.fenced_at.is_some() && siblings.is_empty() {
        return Continue(Presence::Gone);
    }
    match &repair.facts.any_seen {
        None => Break(Next::Read(Query::AnySeen(siblings))),
        Some(Ok(true)) => Continue(Presence::Gone),
        Some(Ok(false)) => why_not("it finds no other machine of the set either"),
        Some(Err(wait)) => Continue(Presence::Unknown(wait.clone())),
    }
}

/// `None` is proof that the machine is gone.
pub fn find<'a, A>(repair: &Repair<'a>) -> Flow<A, Option<&'a Machine>> {
    match presence(repair)? {
        Presence::Here(machine) => Continue(Some(machine)),
        Presence::Gone => Continue(None),
        Presence::Unknown(why) => Break(why.into()),
    }
}

/// With no provider, nothing proves that.
pub fn is_gone<A>(repair: &Repair) -> Flow<A, bool> {
    Continue(repair.policy.provider.is_some() && find(repair)?.is_none())
}

pub fn can_stop<A>(machine: &Machine) -> Flow<A> {
    unless(machine.cannot_stop.as_ref().map(|why| {
        let message = format!(
            "Machine {} cannot be powered off and on again, since {why}. Use Reboot or Replace.",
            machine.provider_id
        );
        Wait::stalled(Reason::StepUnsupported, "other steps", message)
    }))
}

/// Verifies that a fence is possible.
pub fn can_fence<A>(repair: &Repair) -> Flow<A> {
    match presence(repair)? {
        Presence::Unknown(why) => powered_off::assume(repair, why),
        _ => Continue(()),
    }
}

/// The machine if it has yet to be powered off. `None` only if this very reconcile has seen it off
/// or gone, or may assume so.
pub fn unfenced<'a, A>(repair: &Repair<'a>) -> Flow<A, Option<&'a Machine>> {
    match presence(repair)? {
        // A failed read does not outweigh the last one, which showed the machine running.
        Presence::Unknown(mut why) if is_assumption_outdated(repair) => {
            why.message = format!(
                "{}.{OUTDATED_ASSUMPTION}",
                why.message.trim_end_matches('.')
            );
            return Break(why.into());
        }
        Presence::Unknown(why) => powered_off::assume(repair, why)?,
        Presence::Here(machine)
            if machine.state != MachineState::Off && is_assumed_stopped(repair) =>
        {
            powered_off::assume(repair, Wait::silent())?
        }
        Presence::Here(machine) if machine.state != MachineState::Off => {
            return Continue(Some(machine));
        }
        // If we did not power it off and its kubelet reports, it may be another node's machine.
        Presence::Here(machine)
            if repair.attempt.machine.power_off.is_none() && repair.is_live() =>
        {
            let message = format!(
                "Machine {} is off, but node {} has not been seen to go silent yet.",
                machine.provider_id,
                repair.node_name()
            );
            let wait = Wait::blocked(Reason::KubeletAlive, "the kubelet to go silent", message);
            return Break(wait.back_off().into());
        }
        Presence::Here(_) | Presence::Gone => {}
    }
    Continue(None)
}

/// A dead hypervisor never confirms a power-off, and goes on showing its machines as running. So
/// `assumePoweredOff` overrides the provider there, for a machine that will not be needed again. It
/// counts only if it was set after the repair had reported that the provider disagrees.
pub fn is_assumed_stopped(repair: &Repair) -> bool {
    repair.object.spec.assume_powered_off
        && repair.attempt.machine.asked_to_confirm
        && repair.status.committed()
        && !repair.is_live()
}

/// Whether the provider has shown the machine running since `assumePoweredOff` was set.
fn is_assumption_outdated(repair: &Repair) -> bool {
    let progress = &repair.attempt.machine;
    repair.object.spec.assume_powered_off
        && progress.stopping_since.is_some()
        && !progress.asked_to_confirm
}

/// Somebody may have started the machine again since it was fenced.
pub fn confirm_fenced<A>(repair: &Repair) -> Flow<A> {
    let task =
        |it: &Machine| Owner::Machine.must(format!("power machine {} off again", it.provider_id));
    unless(unfenced(repair)?.map(task))
}
