//! Makes the calls that the decision has settled on.

use noderepair_api::{NodeRepair, Reason};
use noderepair_cloud::{ErrorKind, PowerAction};
use noderepair_fleet::{Severity, Wait};
use noderepair_lifecycle::{Context, Facts, order, provider_of, set_of};
use noderepair_pods::{delete_pods, reboot};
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
    let (by, id) = (asking.name(), &asking.state().target.provider_id);
    let (provider, backends) = (machines.at(provider_of(&asking), by), &machines.backends);
    match action {
        Action::PatchNode(patch) => context.patch_node(by, patch, facts).await?,
        Action::Release(pods) | Action::ReleaseEarly(pods) => {
            delete_pods(&context.cluster, &*backends.pods, by, pods, Some(0)).await?
        }
        Action::MoveLeader(to) => {
            let members = &decided_on(&facts.etcd)?.member_list;
            backends.etcd.move_leader(by, members, *to).await?
        }
        Action::Restart(action) => provider.power(id, *action).await?,
        Action::CreateRebootPod => create_reboot_pod(context, &asking).await?,
        Action::DeleteRebootPod => {
            let deleted = backends.reboot_pods.delete(&asking).await;
            audit(by, "delete reboot pod", &reboot::name(&asking), &deleted);
            deleted?
        }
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

async fn create_reboot_pod(context: &Context, repair: &NodeRepair) -> Result<(), Failure> {
    let attempt = repair.state().attempts.last();
    let boot_id = attempt.map_or("", |it| &it.machine.boot_id);
    let pods = &context.machines.backends.reboot_pods;
    let failure = match pods.create(repair, boot_id).await {
        Ok(refusal) => refusal.map(|why| Failure {
            kind: ErrorKind::Rejected,
            wait: Wait::failed(
                Severity::Stalled,
                Reason::RebootNeeded,
                "the reboot pod",
                why,
            ),
        }),
        Err(error) => Some(Failure {
            kind: ErrorKind::Unknown,
            wait: Wait::api_unavailable(error),
        }),
    };
    let result = failure.map_or(Ok(()), Err);
    let told = result.as_ref().map_err(|it| &it.wait.message);
    audit(
        repair.name(),
        "create reboot pod",
        &reboot::name(repair),
        &told,
    );
    result
}
