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
        if group::find(draft)?.is_some_and(|group| !has(group, &machine)) {
            let recorded = record(draft);
            recorded.members.retain(|it| *it != machine);
            recorded.desired = recorded.desired.saturating_sub(1);
            for launch in &mut draft.machines().launches {
                launch.group_size = launch.group_size.saturating_sub(1);
            }
        }
    }
    Continue(())
}

/// The size below which taking the repair's machine out does not shrink the group. `None` if the
/// group is to keep its size.
pub fn size_afterwards(draft: &Draft, group: &Group) -> Option<u32> {
    let recorded = draft.group()?.desired;
    if draft.attempt.step != Step::Remove {
        return group::has_surge(draft).then_some(recorded);
    }
    let is_ours = |it: &&Launch| it.unwanted && it.node_uid == draft.status.target.node_uid;
    let mut peers = draft.peers();
    let Some((parent, launch)) =
        peers.find_map(|peer| Some((peer, peer.launches().iter().find(is_ours)?)))
    else {
        return Some(recorded.saturating_sub(1));
    };
    // The node is another repair's unwanted machine, so only that repair's growth is given back.
    let grown = parent.state().machine.group.as_ref().filter(|it| it.grew)?;
    let retired = retired(draft, Some(grown));
    let gone = retired.iter().map(|it| u32::from(!has(group, it)));
    Some(launch.group_size.saturating_sub(gone.sum()))
}
