//! Makes the calls that the decision has settled on.

use noderepair_api::NodeRepair;
use noderepair_cloud::PowerAction;
use noderepair_lifecycle::{Context, Facts, order, provider_of, set_of};
use noderepair_pods::delete_pods;
use noderepair_provisioning::{Failure, decided_on};

use crate::Action;

pub async fn act(
    context: &Context,
    repair: &mut NodeRepair,
    action: &Action,
    facts: &mut Facts,
) -> Result<(), Failure> {
    let (machines, asking) = (&context.machines, repair.clone());
    let (by, id) = (asking.name(), &asking.state().target.provider_id);
    let (provider, backends) = (machines.at(provider_of(&asking), by), &machines.backends);
    match action {
        Action::PatchNode(patch) => context.patch_node(by, patch).await?,
        Action::Release(pods) => {
            delete_pods(&context.cluster, &*backends.pods, by, pods, Some(0)).await?
        }
        Action::MoveLeader(to) => {
            let members = &decided_on(&facts.etcd)?.member_list;
            backends.etcd.move_leader(by, members, *to).await?
        }
        Action::Restart(action) => provider.power(id, *action).await?,
        Action::PowerOff => provider.power(id, PowerAction::Off).await?,
        Action::PowerOn => provider.power(id, PowerAction::On).await?,
        Action::DeleteMachine => provider.delete(id).await?,
        Action::ForceDelete => provider.force_delete(id).await?,
        Action::SuspendAutoHealing(on) => provider.suspend_auto_healing(id, *on).await?,
        Action::ResizeGroup(size) | Action::ShrinkGroup(size) => {
            if let Some(group) = decided_on(&facts.group)? {
                provider.resize(group, *size).await?;
            }
        }
        Action::LeaveGroup { shrink } => {
            if let Some(group) = decided_on(&facts.group)? {
                provider.leave_group(group, id, *shrink).await?;
            }
        }
        // A launch keeps its own results and failures.
        Action::Launch(token, action) => {
            let set = set_of(&asking, facts).cloned();
            let launches = &mut repair.status.get_or_insert_default().machine.launches;
            if let Some(launch) = launches.iter_mut().find(|it| it.token == *token) {
                let (order, facts) = (order(&asking, set.as_ref()), facts.launch(token));
                machines.act(action.clone(), launch, &order, facts).await;
            }
        }
    }
    Ok(())
}
