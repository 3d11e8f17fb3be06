//! Reads what a set's decision asks for.

use noderepair_fleet::Wait;

use noderepair_provisioning::{Failure, deletion};

use super::{SetReconciler, order};
use crate::controller::Context;
use crate::decide::Query;

impl SetReconciler<'_> {
    pub(super) async fn observe(&mut self, query: Query) {
        let Context {
            cluster, machines, ..
        } = self.context;
        match query {
            Query::Confirmation => {
                // In this order, so that the cache has the Nodes of every repair that the list shows ended.
                let confirmed = async {
                    let repairs = cluster.api.list_repairs().await?;
                    cluster.confirm_current().await.map(|()| repairs)
                };
                self.facts.repairs = Some(confirmed.await.map_err(Wait::api_unavailable));
            }
            Query::Launchable => {
                self.facts.launchable = Some(match &self.set.spec.template {
                    Some(template) => machines
                        .check_launch(template)
                        .await
                        .map_err(|failure| failure.wait),
                    None => Ok(()),
                });
            }
            Query::WrittenVersion => {
                let written = machines.backends.bootstrap.written_version().await;
                self.facts.written_version =
                    Some(written.map_err(|error| Failure::from(error).wait));
            }
            Query::Etcd => self.facts.etcd = Some(machines.backends.etcd.member_health().await),
            Query::Machines { fresh } => {
                let scans = &self.context.scans;
                let (unclaimed, is_fresh) = scans.unclaimed(&self.set, fresh).await;
                (self.facts.machines, self.facts.fresh_machines) = (Some(unclaimed), is_fresh);
            }
            Query::Contents(name) => {
                let contents = deletion::read_contents(cluster, &machines.backends, &name).await;
                self.facts.contents.insert(name, contents);
            }
            Query::Launch(token, query) => {
                if let Some(launch) = self
                    .set
                    .launches()
                    .iter()
                    .find(|launch| launch.token == token)
                {
                    machines
                        .observe(
                            &query,
                            launch,
                            &order(self.name, &self.set),
                            self.facts.launches.entry(token).or_default(),
                        )
                        .await;
                }
            }
        }
    }
}
