//! Reads what a set's decision asks for.

use noderepair_fleet::Wait;
use noderepair_provisioning::{Failure, deletion};

use super::{SetReconciler, order};
use crate::decide::Query;

impl SetReconciler<'_> {
    pub(super) async fn observe(&mut self, query: Query) {
        let (cluster, machines) = (&self.context.cluster, &self.context.machines);
        match query {
            Query::Confirmation => {
                // In this order, so that the cache has the Nodes of every repair that the list shows ended.
                let confirmed = async {
                    let repairs = cluster.current_repairs().await?;
                    cluster.confirm_current(None).await.map(|()| repairs)
                };
                self.facts.repairs = Some(confirmed.await.map_err(Wait::api_unavailable));
            }
            Query::Launchable => {
                let verdict = match &self.set.spec.template {
                    Some(template) => machines.check_launch(template).await,
                    None => Ok(()),
                };
                self.facts.launchable = Some(verdict.map_err(|failure| failure.wait));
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
                if let Some(launch) = self.set.launches().iter().find(|it| it.token == token) {
                    let order = order(self.name, &self.set);
                    let facts = self.facts.launches.entry(token).or_default();
                    machines.observe(&query, launch, &order, facts).await;
                }
            }
        }
    }
}
