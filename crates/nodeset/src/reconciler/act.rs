//! Does what a set's decision has settled on.

use noderepair_api::keys;
use noderepair_fleet::{NodeView, Wait};
use noderepair_provisioning::{Failure, launch};
use noderepair_runtime::audit;
use serde_json::json;

use super::{SetReconciler, order};
use crate::decide::{Action, relabelling};

impl SetReconciler<'_> {
    pub(super) async fn send(&mut self, action: Action) {
        if let Action::Launch(token, action) = action {
            let (set, machines) = (self.set.clone(), &self.context.machines);
            let mut launches = self.set.status.iter_mut().flat_map(|it| &mut it.launches);
            if let Some(launch) = launches.find(|launch| launch.token == token) {
                let facts = self.facts.launches.entry(token).or_default();
                let order = order(self.name, &set);
                machines.act(action, launch, &order, facts).await;
            }
        } else {
            let result = self.perform(&action).await;
            self.facts
                .tried
                .note(action, result.err().map(|it| it.wait));
        }
        self.forget_outdated();
    }

    pub(super) fn refuse(&mut self, action: Action, why: Wait) {
        if let Action::Launch(token, action) = action {
            let mut launches = self.set.status.iter_mut().flat_map(|it| &mut it.launches);
            if let Some(launch) = launches.find(|launch| launch.token == token) {
                let facts = self.facts.launches.entry(token).or_default();
                let now = self.context.cluster.now();
                launch::note(launch, facts, action, Err(why.into()), now);
            }
        } else {
            self.facts.tried.note(action, Some(why));
        }
        self.forget_outdated();
    }

    fn forget_outdated(&mut self) {
        (self.facts.repairs, self.facts.etcd) = (None, None);
        // The action may have deleted a machine that the scan lists.
        self.facts.fresh_machines = false;
    }

    async fn perform(&self, action: &Action) -> Result<(), Failure> {
        let cluster = &self.context.cluster;
        match action {
            Action::Open(repairs) => {
                for (index, repair) in repairs.iter().enumerate() {
                    if index > 0 && !cluster.pre_action_check().await? {
                        break;
                    }
                    cluster.open(self.name, repair).await?;
                }
            }
            Action::Withdraw(repairs) => {
                for (repair, why) in repairs {
                    let patch = json!({"metadata": {"annotations": {keys::CANCEL: why}}});
                    let patched = cluster.api.patch_repair(repair, patch).await;
                    audit(self.name, "withdraw repair", repair, &patched);
                    patched?;
                }
            }
            Action::Relabel(nodes) => {
                for (name, uid) in nodes {
                    let node = cluster.api.get_node(name).await?;
                    let node = node.filter(|node| node.uid == *uid);
                    let patch =
                        node.and_then(|node| relabelling(&self.set, &cluster.fleet(), &node));
                    if let Some(patch) = patch {
                        let patched = cluster.patch_node(self.name, "relabel node", name, patch);
                        patched.await?;
                    }
                }
            }
            Action::RecordWork(nodes) => {
                for (cached, record) in nodes {
                    // With the version, a write that arrives late cannot replace a newer record, and cause a second reboot.
                    let is_same = |it: &NodeView| {
                        it.uid == cached.uid
                            && it.annotation(keys::MAINTENANCE)
                                == cached.annotation(keys::MAINTENANCE)
                    };
                    if let Some(node) = cluster.api.get_node(&cached.name).await?.filter(is_same) {
                        let metadata = json!({"resourceVersion": node.resource_version, "annotations": {keys::MAINTENANCE: record}});
                        cluster
                            .patch_node(
                                self.name,
                                "record planned work on node",
                                &node.name,
                                json!({"metadata": metadata}),
                            )
                            .await?;
                    }
                }
            }
            Action::SetVersion(version) => {
                let bootstrap = &self.context.machines.backends.bootstrap;
                bootstrap.set_version(self.name, version).await?;
            }
            Action::Launch(..) => {}
        }
        Ok(())
    }
}
