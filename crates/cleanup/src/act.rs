//! Makes the calls that the decision has settled on.

use noderepair_api::NodeRepair;
use noderepair_lifecycle::{Context, Facts};
use noderepair_provisioning::{Failure, decided_on};
use noderepair_runtime::audit;
use noderepair_teardown::ceph;
use noderepair_teardown::kubeadm::Pruned;

use crate::Action;

pub async fn act(
    context: &Context,
    repair: &mut NodeRepair,
    action: &Action,
    facts: &mut Facts,
) -> Result<(), Failure> {
    let (by, target) = (repair.name(), &repair.state().target);
    let (api, backends) = (&context.cluster.api, &context.machines.backends);
    let members = || decided_on(&facts.etcd).map(|it| &it.member_list);
    match action {
        Action::MoveLeader(to) => backends.etcd.move_leader(by, members()?, *to).await?,
        Action::RemoveMember(id) => backends.etcd.remove(by, members()?, *id).await?,
        Action::Deregister => {
            if let Pruned::Unparsable(why) = backends.leftovers.deregister(by, target).await?
                && let Some(attempt) = repair.status.get_or_insert_default().attempts.last_mut()
            {
                attempt.cleanup.cluster_status_flaw = why;
            }
        }
        Action::Ceph(action) => {
            ceph::act(&*backends.rook, by, action.clone(), target, &mut facts.ceph).await
        }
        Action::DiscardClaims => {
            let volumes = &target.local_volumes;
            backends.leftovers.discard_claims(by, volumes).await?
        }
        Action::Longhorn(action) => {
            facts.longhorn = None;
            backends.longhorn.change(by, action).await?
        }
        Action::DeleteNode => {
            let result = api.delete_node(&target.node_name, &target.node_uid).await;
            audit(by, "delete node", &target.node_name, &result);
            result?;
        }
    }
    Ok(())
}
