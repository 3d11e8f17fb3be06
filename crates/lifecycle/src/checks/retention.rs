//! Whether the machine holds anything for which it must be kept.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::some_of;
use noderepair_api::{Duration, LocalVolume, LocalVolumePolicy, Reason, Trigger};
use noderepair_cloud::Machine;
use noderepair_fleet::Wait;
use noderepair_provisioning::deletion::Deletion;
use noderepair_runtime::{known, unless};

use noderepair_teardown::longhorn::is_cause;

use super::machine::{self, Presence};
use super::{longhorn, storage};
use crate::{Flow, Query, Repair};

/// Volumes name their node by name, so under a re-created Node only those recorded earlier are ours.
pub fn local_volumes<A>(repair: &Repair) -> Flow<A, Vec<LocalVolume>> {
    let volumes = known(repair.facts.local_volumes.as_ref(), Query::LocalVolumes)?;
    let recorded = &repair.status.target.local_volumes;
    let is_ours = |it: &&LocalVolume| repair.recreated_node.is_none() || recorded.contains(it);
    Continue(volumes.iter().filter(is_ours).cloned().collect())
}

pub fn claims(volumes: &[LocalVolume]) -> String {
    let name = |it: &LocalVolume| format!("{}/{}", it.claim_namespace, it.claim_name);
    some_of(volumes.iter().map(name))
}

/// Why the node's own data forbids deleting its machine, if it does.
pub fn data_to_keep<A>(repair: &Repair) -> Flow<A, Option<String>> {
    let volumes = local_volumes(repair)?;
    if !longhorn::awaits_evacuation(repair)
        && let Some(why) = longhorn::replicas_to_keep(repair)?
    {
        return Continue(Some(why));
    }
    if volumes.is_empty() || repair.cleanup_policy().local_volumes != LocalVolumePolicy::Keep {
        return Continue(storage::osds_to_keep(repair));
    }
    let claims = claims(&volumes);
    Continue(Some(format!(
        "it holds the local volumes of {claims}, and cleanup.localVolumes is Keep"
    )))
}

/// For a machine that cannot be left behind, and `why` it must be.
fn needs_consent(lead: &str, why: &str, cure: &str) -> Wait {
    let (reason, brief, cure) = match is_cause(why) {
        true => (
            Reason::LastReplica,
            "another Longhorn replica",
            "Give the volume a healthy replica on another node, or delete it in Longhorn",
        ),
        false => (Reason::HoldsData, "consent to lose data", cure),
    };
    Wait::stalled(reason, brief, format!("{lead}, but {why}. {cure}.")).back_off()
}

fn deletion<'d>(repair: &'d Repair, machine: &'d Machine) -> Deletion<'d> {
    Deletion {
        machine,
        names: &repair.status.target.former_names,
        retiring: Some(&repair.status.target),
        local_volumes: repair.cleanup_policy().local_volumes,
    }
}

/// Comes before everything that deletes the machine, or has its group do so.
pub fn reason_to_keep<A>(repair: &Repair, machine: &Machine) -> Flow<A, Option<String>> {
    storage::discover_all_osds(repair)?;
    if let Some(why) = data_to_keep(repair)? {
        return Continue(Some(why));
    }
    let verdict = deletion(repair, machine).check(repair.fleet, &repair.facts.contents);
    verdict.map_break(|next| next.map(Query::Contents, |never| match never {}))
}

/// Verifies that the machine could be retired with no harm to anything else, touching nothing.
pub fn check_retirement<A>(repair: &Repair) -> Flow<A> {
    machine::can_fence(repair)?;
    let Presence::Here(machine) = machine::presence(repair)? else {
        return Continue(());
    };
    if let Some(other) = deletion(repair, machine).other_node(repair.fleet) {
        let message = format!(
            "Machine {} may also be node {}, which has its name or address. Delete the Node that is stale.",
            machine.provider_id, other.name
        );
        let brief = "one Node for the machine";
        let wait = Wait::stalled(Reason::ProviderIdUnusable, brief, message);
        return Break(wait.back_off().into());
    }
    match &machine.cannot_stop {
        Some(why) => check_deletion_as_fence(repair, machine, why),
        None => Continue(()),
    }
}

/// Why the machine cannot be deleted while it runs. OSDs are purged only after a fence.
pub fn obstacle_to_deletion_as_fence<A>(
    repair: &Repair,
    machine: &Machine,
) -> Flow<A, Option<String>> {
    Continue(reason_to_keep(repair, machine)?.or(storage::held_osds(repair)))
}

pub fn check_deletion_as_fence<A>(
    repair: &Repair,
    machine: &Machine,
    cannot_stop: &str,
) -> Flow<A> {
    unless(obstacle_to_deletion_as_fence(repair, machine)?.map(|why| {
        let cure = match repair.status.target.osds[..] {
            [] => "Move the data, or allow it in spec.cleanup",
            _ => "Purge the OSDs and delete the machine by hand",
        };
        needs_consent(
            &format!(
                "Machine {} can be fenced only by deleting it, since {cannot_stop}",
                machine.provider_id
            ),
            &why,
            cure,
        )
    }))
}

/// A group that deletes cannot leave a machine behind, so data that must be kept stops the repair.
pub fn check_group_may_delete<A>(repair: &Repair) -> Flow<A> {
    let kept = match machine::presence(repair)? {
        Presence::Here(machine) => reason_to_keep(repair, machine)?,
        _ => {
            storage::discover(repair)?;
            data_to_keep(repair)?
        }
    };
    unless(kept.map(|why| {
        let lead = format!(
            "The group would delete machine {}",
            repair.status.target.provider_id
        );
        needs_consent(&lead, &why, "Move the data, or allow it in spec.cleanup")
    }))
}

/// How long the machine stays for somebody to find out why it failed, if it does.
pub fn keeps_failed_for(repair: &Repair) -> Option<Duration> {
    let is_ill = match repair.object.spec.trigger {
        Trigger::Health | Trigger::External => true,
        Trigger::Manual => repair.status.node_was_unhealthy,
        _ => false,
    };
    let is_follow_up = repair
        .peers()
        .any(|it| it.node_uid() == repair.status.target.node_uid && repair.follows_up(it));
    Some(repair.cleanup_policy().keep_failed_for).filter(|it| {
        *it > Duration::default() && is_ill && !is_follow_up && !repair.group_deletes()
    })
}
