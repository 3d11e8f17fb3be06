//! The PersistentVolumeClaims of OSDs that Rook made from a `storageClassDeviceSet`.
//!
//! Rook counts a set's OSDs by their claims, so it makes no new OSD while a purged one's are there.

use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::some_of;
use noderepair_api::{Osd, Reason, Target};
use noderepair_fleet::Wait;
use noderepair_runtime::{Meta, Next};

use super::daemons::{DATA_CLAIM, Daemon, Role, find, recorded};
use super::replies::OsdMap;
use super::{Action, Facts, Flow, Kind};

/// On the claims that Rook counts. One that a person has detached from its set lacks it.
pub(super) const IN_DEVICE_SET: &str = "ceph.rook.io/DeviceSetPVCId";
/// An OSD's data, metadata and WAL claims agree in these.
const PLACE_IN_SET: [&str; 2] = ["ceph.rook.io/DeviceSet", "ceph.rook.io/setIndex"];

fn data_claim(daemon: &Daemon) -> Option<&String> {
    daemon.pin.as_ref()?.claim.as_ref()
}

/// Adds each OSD's claims to the target while its Deployment still tells which they are, and asks
/// for a save if that is news.
pub(super) fn record(target: &mut Target, facts: &Facts) -> Flow<()> {
    let before = target.clone();
    for osd in target.osds.iter_mut().filter(|it| it.claims.is_empty()) {
        let is_same = |it: &&Daemon| {
            it.is_pinned_to(&before) && (it.osd_uuid.is_empty() || it.osd_uuid == osd.uuid)
        };
        let daemon = find(facts.daemons()?, &osd.namespace, &Role::Osd(osd.id));
        let Some(name) = daemon.filter(is_same).and_then(data_claim) else {
            continue;
        };
        let claims = facts.objects(&osd.namespace, Kind::Claim)?;
        let Some(data) = claims.iter().find(|it| it.name == *name) else {
            continue;
        };
        let agrees = |claim: &Meta, key: &str| {
            (claim.labels.get(key)).is_some_and(|it| data.labels.get(key) == Some(it))
        };
        let is_own =
            |it: &&Meta| it.name == *name || PLACE_IN_SET.iter().all(|key| agrees(it, key));
        let own = claims.iter().filter(is_own);
        osd.claims = own.map(|it| (it.name.clone(), it.uid.clone())).collect();
    }
    if target.osds == before.osds {
        Continue(())
    } else {
        Break(Next::Store)
    }
}

/// Done once the claims of the OSDs that Ceph and Rook no longer have are gone.
pub(super) fn delete(target: &Target, namespace: &str, map: &OsdMap, facts: &Facts) -> Flow<()> {
    let daemons = facts.daemons()?;
    let is_purged = |osd: &&Osd| {
        let uses_one = |it: &Daemon| {
            it.namespace == namespace
                && data_claim(it).is_some_and(|it| osd.claims.contains_key(it))
        };
        map.osds.iter().all(|it| it.uuid != osd.uuid) && !daemons.iter().any(uses_one)
    };
    let mut left: Vec<&Meta> = Vec::new();
    let on_claims = recorded(target, namespace).filter(|it| !it.claims.is_empty());
    for osd in on_claims.filter(is_purged) {
        let claims = facts.objects(namespace, Kind::Claim)?.iter();
        left.extend(claims.filter(|it| osd.claims.get(&it.name) == Some(&it.uid)));
    }
    if left.is_empty() {
        return Continue(());
    }
    let delete = |kind, object: &Meta| -> Flow<()> {
        facts.tried.act(Action::Delete {
            namespace: namespace.into(),
            kind,
            name: object.name.clone(),
            uid: object.uid.clone(),
        })
    };
    // A prepare Job's finished pod keeps its claim from going.
    let prepared = |job: &Meta| {
        left.iter()
            .any(|it| job.labels.get(DATA_CLAIM) == Some(&it.name))
    };
    let mut jobs = facts.objects(namespace, Kind::PrepareJob)?.iter();
    if let Some(job) = jobs.find(|it| it.deletion_timestamp.is_none() && prepared(it)) {
        return delete(Kind::PrepareJob, job);
    }
    if let Some(claim) = left.iter().find(|it| it.deletion_timestamp.is_none()) {
        return delete(Kind::Claim, claim);
    }
    let message = format!(
        "The claims {} of purged OSDs in {namespace} are being deleted. A pod that uses them, or a finalizer, still holds them.",
        some_of(left.iter().map(|it| &it.name))
    );
    let wait = Wait::progress(Reason::Progressing, "the OSDs' claims to go", message);
    Break(wait.back_off().into())
}
