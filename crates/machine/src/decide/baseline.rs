//! A repair's record of its group's size and members, from before it changed them.
//!
//! A blocked Replace lets other repairs go on, so its record may count a machine that was about to
//! leave for good. Going back to the recorded size would then leave the group one too large.

use std::ops::ControlFlow::Continue;

use noderepair_api::{GroupRecord, Launch, NodeRepair, Step, same_machine};
use noderepair_cloud::Group;
use noderepair_lifecycle::checks::group;
use noderepair_provisioning::launch::group::has;

use crate::{Draft, Flow};

pub fn record<'d>(draft: &'d mut Draft) -> &'d mut GroupRecord {
    draft.machines().group.get_or_insert_default()
}

pub fn take(draft: &mut Draft, group: &Group) {
    let recorded = record(draft);
    (recorded.id, recorded.desired, recorded.members) =
        (group.id.clone(), group.desired, group.members.clone());
}

/// The recorded members that another repair removes, or replaces by one that is recorded too.
fn retired(draft: &Draft, recorded: Option<&GroupRecord>) -> Vec<String> {
    let members = recorded.map_or(&[][..], |it| &it.members);
    let is_counted =
        |new: &Launch| !new.unwanted && members.iter().any(|it| same_machine(it, &new.provider_id));
    let shrinks = |peer: &&NodeRepair| {
        let status = peer.state();
        // A Remove that found its machine gone has left the size alone.
        let has_asked = status.machine.group.as_ref().is_some_and(|it| it.asked);
        let removes = has_asked && status.step == Some(Step::Remove);
        removes || (status.committed() && peer.launches().iter().any(is_counted))
    };
    let peers = Vec::from_iter(draft.peers().filter(shrinks));
    let is_retired = |id: &&String| peers.iter().any(|it| it.state().target.is_machine(id));
    members.iter().filter(is_retired).cloned().collect()
}

/// Takes those that have left for good out of the record of a group that this repair has grown.
pub fn update(draft: &mut Draft) -> Flow {
    for machine in retired(draft, draft.group().filter(|it| it.grew)) {
        if let Some(group) = group::find(draft)?.filter(|group| !has(group, &machine)) {
            let recorded = record(draft);
            recorded.members.retain(|it| *it != machine);
            recorded.desired = less(recorded.desired, 1, group);
            for launch in &mut draft.machines().launches {
                launch.group_size = less(launch.group_size, 1, group);
            }
        }
    }
    Continue(())
}

/// The size to go back to, if the repair's node is another repair's unwanted machine.
pub fn of_surplus(draft: &Draft, group: &Group) -> Option<u32> {
    let is_ours = |it: &&Launch| it.unwanted && it.node_uid == draft.status.target.node_uid;
    draft.peers().find_map(|parent| {
        let size = parent.launches().iter().find(is_ours)?.group_size;
        let recorded = parent.state().machine.group.as_ref();
        // A repair that never grew the group has nothing to give back.
        if !recorded.is_some_and(|it| it.grew) {
            return Some(u32::MAX);
        }
        let retired = retired(draft, recorded);
        let gone = retired.iter().map(|it| u32::from(!has(group, it)));
        Some(less(size, gone.sum(), group))
    })
}

/// A group refuses to shrink below its minimum.
fn less(size: u32, gone: u32, group: &Group) -> u32 {
    size.saturating_sub(gone).max(group.min)
}
