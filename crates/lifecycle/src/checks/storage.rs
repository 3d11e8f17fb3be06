//! Keeping Ceph's data available and whole.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::some_of;
use noderepair_api::{CephPolicy, NodeRepair, NodeRepairStatus, Reason, Slot, Target};
use noderepair_fleet::Wait;
use noderepair_pods::Workload;
use noderepair_runtime::{Next, unless};
use noderepair_teardown::ceph;

use crate::{Flow, Owner, Query, Repair};

/// What was found is in the target already, as [`Repair::note_readings`] has seen the same facts.
fn read_only<A>(flow: ceph::Flow<()>) -> Flow<A> {
    match flow {
        Break(Next::Read(query)) => Break(Next::Read(Query::Ceph(query))),
        Break(Next::Wait(wait)) => Break(wait.into()),
        _ => Continue(()),
    }
}

/// Done once the target has the node's Ceph daemons.
pub fn discover<A>(repair: &Repair) -> Flow<A> {
    if repair.recreated_node.is_some() {
        return Continue(());
    }
    let mut target = repair.status.target.clone();
    read_only(ceph::discover(&mut target, &repair.facts.ceph))
}

/// Comes before deleting a machine. Ceph may know of OSDs on it whose Deployments are gone.
pub fn discover_all_osds<A>(repair: &Repair) -> Flow<A> {
    discover(repair)?;
    let target = &repair.status.target;
    if target.osds.is_empty() && repair.recreated_node.is_none() && kept_in_doubt(repair).is_none()
    {
        read_only(ceph::inventory(&mut target.clone(), &repair.facts.ceph))?;
    }
    Continue(())
}

/// A node with no sign of an OSD retires even if Ceph does not answer. Only Ceph could rule out an
/// OSD whose Deployment is gone, so its machine is kept. One that cannot be kept waits for Ceph.
fn kept_in_doubt(repair: &Repair) -> Option<String> {
    let cannot_stop =
        matches!(&repair.facts.machine, Some(Ok(Some(it))) if it.cannot_stop.is_some());
    let must_go = cannot_stop || repair.group_deletes() || repair.is_disposing();
    if must_go || repair.recreated_node.is_some() {
        return None;
    }
    let failure = ceph::unanswered(&repair.status.target, &repair.facts.ceph)?;
    let failure = failure.trim_end_matches('.');
    Some(format!(
        "Ceph could not say whether it holds an OSD: {failure}"
    ))
}

/// Evictions can stop a daemon only if it has a pod on the node.
pub fn may_evict<A>(repair: &Repair) -> Flow<A> {
    let has_none = |workload: &Workload| !workload.pods.iter().any(|it| it.is_of_rook());
    match &repair.facts.workload {
        Some(Ok(it)) if has_none(it) && !has_daemons(&repair.status.target) => Continue(()),
        _ => may_stop(repair),
    }
}

/// Comes before a node's pods are stopped, and before its power is touched.
pub fn may_stop<A>(repair: &Repair) -> Flow<A> {
    discover(repair)?;
    let (target, facts) = (&repair.status.target, &repair.facts.ceph);
    read_only(ceph::may_stop(target, repair.is_live(), facts))
}

/// Comes before deleting a machine, as an OSD may have turned up since StorageReleased.
pub fn confirm_released<A>(repair: &Repair) -> Flow<A> {
    if repair.attempt.cleanup.purged_at.is_some() {
        return Continue(());
    }
    discover_all_osds(repair)?;
    let is_due =
        !repair.status.target.osds.is_empty() && repair.cleanup_policy().ceph != CephPolicy::Keep;
    unless(is_due.then(|| Owner::Cleanup.must("purge the node's OSDs")))
}

pub fn has_daemons(target: &Target) -> bool {
    !target.osds.is_empty() || !target.monitors.is_empty() || target.portable_osds
}

/// Ceph's `ok-to-stop` lags, so it would approve two nodes that ask together.
pub fn check_one_at_a_time<A>(repair: &Repair, peers: &[&NodeRepair]) -> Flow<A> {
    let status = &repair.status;
    let applies =
        repair.is_live() && has_daemons(&status.target) && status.slot.is_none() && !status.surplus;
    let is_busy = |it: &NodeRepairStatus| it.slot == Some(Slot::Live) && has_daemons(&it.target);
    unless(peers.iter().find(|it| applies && is_busy(it.state())).map(|peer| {
        let (name, node) = (peer.name(), peer.node_name());
        let message = format!(
            "NodeRepair {name} is disrupting Ceph node {node}, and only one live one is disrupted at a time."
        );
        Wait::blocked(Reason::CephNotOkToStop, format!("repair {name}"), message).back_off()
    }))
}

/// Names the machine's OSDs, if it has any.
pub fn held_osds(repair: &Repair) -> Option<String> {
    let osds = &repair.status.target.osds;
    let ids = some_of(osds.iter().map(|osd| osd.id));
    (!osds.is_empty()).then(|| format!("it holds Ceph OSDs {ids}"))
}

/// Why the machine's OSDs forbid deleting it, if they do.
pub fn osds_to_keep(repair: &Repair) -> Option<String> {
    let keeps = repair.attempt.cleanup.purged_at.is_none()
        && repair.cleanup_policy().ceph == CephPolicy::Keep;
    match held_osds(repair) {
        Some(held) => keeps.then(|| format!("{held}, and cleanup.ceph is Keep")),
        None => kept_in_doubt(repair),
    }
}
