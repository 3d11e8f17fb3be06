//! Makes the calls that the decision has settled on.

use noderepair_api::NodeRepair;
use noderepair_cloud::PowerAction;
use noderepair_lifecycle::{Context, Facts, order, provider_of, set_of};
use noderepair_pods::delete_pods;
use noderepair_provisioning::{Failure, decided_on};
use noderepair_runtime::audit;

use crate::Action;

pub async fn act(
    context: &Context,
    repair: &mut NodeRepair,
    action: &Action,
    facts: &mut Facts,
) -> Result<(), Failure> {
    let (machines, asking) = (&context.machines, repair.clone());
    let (by, provider, id) = (
        asking.name(),
        provider_of(&asking),
        &asking.state().target.provider_id,
    );
    let power = async |action: PowerAction| {
        let result = machines.provider(provider).await?.power(id, action).await;
        audit(by, &format!("power action {action:?}"), id, &result);
        result.map_err(|error| machines.failure(error))
    };
    match action {
        Action::PatchNode(patch) => context.patch_node(by, patch).await?,
        Action::Release(pods) => delete_pods(&*machines.backends.pods, by, pods, Some(0)).await?,
        Action::MoveLeader(to) => {
            machines
                .backends
                .etcd
                .move_leader(by, &decided_on(&facts.etcd)?.member_list, *to)
                .await?
        }
        Action::Restart(action) => power(*action).await?,
        Action::PowerOff => power(PowerAction::Off).await?,
        Action::PowerOn => power(PowerAction::On).await?,
        Action::DeleteMachine => machines.delete(provider, by, id).await?,
        Action::ForceDelete => machines.force_delete(provider, by, id).await?,
        Action::SuspendAutoHealing(on) => {
            let result = machines
                .provider(provider)
                .await?
                .suspend_auto_healing(id, *on)
                .await;
            audit(
                by,
                if *on {
                    "suspend auto-healing"
                } else {
                    "resume auto-healing"
                },
                id,
                &result,
            );
            result.map_err(|error| machines.failure(error))?;
        }
        Action::ResizeGroup(size) | Action::ShrinkGroup(size) => {
            if let Some(group) = decided_on(&facts.group)? {
                machines.resize(provider, by, group, *size).await?;
            }
        }
        Action::LeaveGroup { shrink } => {
            if let Some(group) = decided_on(&facts.group)? {
                machines
                    .leave_group(provider, by, group, id, *shrink)
                    .await?;
            }
        }
        // A launch keeps its own results and failures.
        Action::Launch(token, action) => {
            let set = set_of(&asking, facts).cloned();
            let launches = &mut repair.status.get_or_insert_default().machine.launches;
            if let Some(launch) = launches.iter_mut().find(|it| it.token == *token) {
                let facts = facts.launches.entry(token.clone()).or_default();
                machines
                    .act(action.clone(), launch, &order(&asking, set.as_ref()), facts)
                    .await;
            }
        }
    }
    Ok(())
}
