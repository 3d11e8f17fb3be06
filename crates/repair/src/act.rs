//! Does what a decision has settled on, and makes no choice of its own.

use noderepair_api::NodeRepair;
use noderepair_cloud::PowerAction;
use noderepair_pods::delete_pods;
use noderepair_provisioning::{Failure, decided_on, launch};
use noderepair_runtime::audit;
use noderepair_teardown::ceph;
use noderepair_teardown::kubeadm::Pruned;

use crate::controller::Context;
use crate::decide::{Action, Facts, note};
use crate::observe::{order, provider_of, set_of};

/// Leaves the result in the repair's status, for the next write to store.
pub(crate) async fn act(
    context: &Context,
    repair: &mut NodeRepair,
    action: Action,
    facts: &mut Facts,
) {
    let result = match &action {
        Action::Launch(token, action) => {
            return act_on_launch(context, repair, token, action.clone(), facts).await;
        }
        Action::Ceph(action) => {
            ceph::act(
                &*context.machines.backends.rook,
                repair.name(),
                action.clone(),
                &repair.state().target,
                &mut facts.ceph,
            )
            .await;
            return facts.forget_intent();
        }
        Action::Deregister => deregister(context, repair).await,
        action => perform(context, repair, action, facts).await,
    };
    note(
        repair.status.get_or_insert_default(),
        facts,
        action,
        result,
        context.cluster.now(),
    );
}

/// Takes back the stored intent of an action that was not sent after all.
pub(crate) fn refuse(
    context: &Context,
    repair: &mut NodeRepair,
    action: Action,
    facts: &mut Facts,
    why: Failure,
) {
    let (status, now) = (repair.status.get_or_insert_default(), context.cluster.now());
    match action {
        Action::Launch(token, action) => {
            if let Some(launch) = status.launches.iter_mut().find(|it| it.token == token) {
                launch::note(
                    launch,
                    facts.launches.entry(token).or_default(),
                    action,
                    Err(why),
                    now,
                );
            }
        }
        action => note(status, facts, action, Err(why), now),
    }
}

async fn act_on_launch(
    context: &Context,
    repair: &mut NodeRepair,
    token: &str,
    action: launch::Action,
    facts: &mut Facts,
) {
    let (before, set) = (repair.clone(), set_of(repair, facts).cloned());
    if let Some(launch) = repair
        .status
        .iter_mut()
        .flat_map(|status| &mut status.launches)
        .find(|launch| launch.token == token)
    {
        context
            .machines
            .act(
                action,
                launch,
                &order(&before, set.as_ref()),
                facts.launches.entry(token.into()).or_default(),
            )
            .await;
    }
    facts.forget_intent();
    facts.group = None;
}

async fn deregister(context: &Context, repair: &mut NodeRepair) -> Result<(), Failure> {
    let leftovers = &context.machines.backends.leftovers;
    if let Pruned::Unparsable(why) = leftovers
        .deregister(repair.name(), &repair.state().target)
        .await?
        && let Some(attempt) = repair
            .status
            .iter_mut()
            .flat_map(|status| &mut status.attempts)
            .last()
    {
        attempt.cluster_status_flaw = why;
    }
    Ok(())
}

async fn perform(
    context: &Context,
    repair: &NodeRepair,
    action: &Action,
    facts: &Facts,
) -> Result<(), Failure> {
    let Context {
        cluster,
        machines,
        drains,
        ..
    } = context;
    let (by, target, backends) = (repair.name(), &repair.state().target, &machines.backends);
    let power = async |action: PowerAction| {
        let result = machines
            .provider(provider_of(repair))
            .await?
            .power(&target.provider_id, action)
            .await;
        audit(
            by,
            &format!("power action {action:?}"),
            &target.provider_id,
            &result,
        );
        result.map_err(|error| machines.failure(error))
    };
    match action {
        Action::PatchNode { name, what, patch } => {
            let patched = cluster.patch_node(by, what, name, patch.clone()).await;
            patched.map_err(Failure::of_write)?
        }
        Action::Evict(lanes) => drains.session(by, &target.node_name).evict(lanes).await,
        Action::DeletePods(pods) => drains.session(by, &target.node_name).delete(pods).await?,
        Action::Release(pods) => delete_pods(&*backends.pods, by, pods, Some(0)).await?,
        Action::Restart(action) => power(*action).await?,
        Action::PowerOff => power(PowerAction::Off).await?,
        Action::PowerOn => power(PowerAction::On).await?,
        Action::DeleteMachine => {
            machines
                .delete(provider_of(repair), by, &target.provider_id)
                .await?
        }
        Action::ForceDelete => {
            machines
                .force_delete(provider_of(repair), by, &target.provider_id)
                .await?
        }
        Action::Shelter(on) => {
            let result = machines
                .provider(provider_of(repair))
                .await?
                .shelter(&target.provider_id, *on)
                .await;
            audit(
                by,
                if *on {
                    "shelter machine"
                } else {
                    "stop sheltering machine"
                },
                &target.provider_id,
                &result,
            );
            result.map_err(|error| machines.failure(error))?;
        }
        Action::ResizeGroup(size) | Action::ShrinkGroup(size) => {
            if let Some(group) = decided_on(&facts.group)? {
                machines
                    .resize(provider_of(repair), by, group, *size)
                    .await?;
            }
        }
        Action::LeaveGroup { shrink } => {
            if let Some(group) = decided_on(&facts.group)? {
                machines
                    .leave_group(provider_of(repair), by, group, &target.provider_id, *shrink)
                    .await?;
            }
        }
        Action::DiscardClaims => {
            backends
                .leftovers
                .discard_claims(by, &target.local_volumes)
                .await?
        }
        Action::DeleteNode => {
            let result = cluster
                .api
                .delete_node(&target.node_name, &target.node_uid)
                .await;
            audit(by, "delete node", &target.node_name, &result);
            result?;
        }
        Action::HandOver => cluster.leadership.ask_to_step_down(),
        Action::MoveLeader(heir) => {
            backends
                .etcd
                .move_leader(by, &decided_on(&facts.etcd)?.roster, *heir)
                .await?
        }
        Action::RemoveMember(member) => {
            backends
                .etcd
                .remove(by, &decided_on(&facts.etcd)?.roster, *member)
                .await?
        }
        Action::Launch(..) | Action::Ceph(_) | Action::Deregister => {}
    }
    Ok(())
}
