//! Does what a set's decision has settled on.

use std::time::Instant;

use noderepair_api::keys;
use noderepair_fleet::Wait;
use noderepair_machine::bootstrap::kubeadm_config;
use noderepair_machine::launch;
use noderepair_runtime::{ApiError, audit};
use serde_json::json;

use super::{Pass, order};
use crate::decide::{Action, relabelling};

impl Pass<'_> {
    pub(super) async fn act(&mut self, action: Action) -> Result<(), ApiError> {
        // A person may have paused or changed the set since it was read.
        let fresh = self.context.cluster.node_sets().get(self.name).await?;
        if fresh.is_none_or(|fresh| {
            fresh.metadata.resource_version != self.set.metadata.resource_version
        }) {
            return self
                .context
                .cluster
                .node_sets()
                .replace_status(self.name, &self.set)
                .await
                .map(drop);
        }
        if let Some(doubt) = self.context.cluster.doubt() {
            return Err(ApiError::new(doubt));
        }
        let timely = self.readings.confirm(Instant::now());
        if let Action::Launch(token, action) = action {
            let (set, context) = (self.set.clone(), self.context);
            let mut launches = self.set.status.iter_mut().flat_map(|it| &mut it.launches);
            if let Some(launch) = launches.find(|launch| launch.token == token) {
                let (order, facts) = (
                    order(self.name, &set),
                    self.facts.launches.entry(token).or_default(),
                );
                match timely {
                    Ok(()) => context.machines.act(action, launch, &order, facts).await,
                    Err(wait) => launch::note(
                        launch,
                        facts,
                        action,
                        Err(wait.into()),
                        context.cluster.now(),
                    ),
                }
            }
        } else {
            let result = match timely {
                Ok(()) => self.perform(&action).await.map_err(Wait::api_unavailable),
                late => late,
            };
            self.facts.tried.note(action, result.err());
        }
        (self.facts.repairs, self.facts.etcd) = (None, None);
        // The action may have deleted a machine that the scan lists.
        self.facts.fresh_machines = false;
        Ok(())
    }

    async fn perform(&self, action: &Action) -> Result<(), ApiError> {
        let cluster = &self.context.cluster;
        match action {
            Action::Open(repairs) => {
                for repair in repairs {
                    cluster.open(self.name, repair).await?;
                }
            }
            Action::Withdraw(repairs) => {
                for (repair, why) in repairs {
                    let patched = cluster
                        .node_repairs()
                        .patch(
                            repair,
                            json!({"metadata": {"annotations": {keys::CANCEL: why}}}),
                        )
                        .await;
                    audit(self.name, "withdraw repair", repair, &patched);
                    patched?;
                }
            }
            Action::Relabel(nodes) => {
                for (name, uid) in nodes {
                    let node = cluster
                        .nodes()
                        .get(name)
                        .await?
                        .filter(|node| node.uid == *uid);
                    let patch =
                        node.and_then(|node| relabelling(&self.set, &cluster.fleet(), &node));
                    if let Some(patch) = patch {
                        cluster
                            .patch_node(self.name, "relabel node", name, patch)
                            .await?;
                    }
                }
            }
            Action::SetVersion(version) => {
                kubeadm_config::set_version(&cluster.client, self.name, version)
                    .await
                    .map_err(|error| ApiError::new(error.to_string()))?;
            }
            Action::Launch(..) => {}
        }
        Ok(())
    }
}
