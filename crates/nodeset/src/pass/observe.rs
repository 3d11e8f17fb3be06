//! Reads what a set's decision asks for.

use noderepair_api::Target;
use noderepair_api::conditions::some_of;
use noderepair_cleanup::{ceph, volumes};
use noderepair_fleet::Wait;
use noderepair_machine::Failure;
use noderepair_machine::bootstrap::kubeadm_config;
use noderepair_runtime::{ApiError, Next};

use super::{Pass, order};
use crate::controller::Context;
use crate::decide::Query;

impl Pass<'_> {
    pub(super) async fn observe(&mut self, query: Query) {
        let Context {
            cluster, machines, ..
        } = self.context;
        match query {
            Query::Confirmation => {
                // In this order, so that the cache has the Nodes of every repair that the list shows ended.
                let confirmed = async {
                    Ok::<_, ApiError>(
                        (
                            cluster.fresh_repairs().await?,
                            cluster.confirm_current().await?,
                        )
                            .0,
                    )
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
                let written = kubeadm_config::written_version(&cluster.client).await;
                self.facts.written_version =
                    Some(written.map_err(|error| Failure::from(error).wait));
            }
            Query::Etcd => self.facts.etcd = Some(machines.etcd.survey().await),
            Query::Machines { fresh } => {
                let scans = &self.context.scans;
                let (unclaimed, is_fresh) = scans.unclaimed(&self.set, fresh).await;
                (self.facts.machines, self.facts.fresh_machines) = (Some(unclaimed), is_fresh);
            }
            Query::Data(name) => drop(self.facts.data.insert(
                name.clone(),
                self.data_on(name).await.map_err(Wait::api_unavailable),
            )),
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

    /// A launched machine's Node has its name, which is how volumes and OSDs still point at it.
    async fn data_on(&self, name: String) -> Result<Option<String>, ApiError> {
        let client = &self.context.cluster.client;
        let mut target = Target {
            hostname: name.clone(),
            node_name: name,
            ..Target::default()
        };
        let volumes = volumes::local_to(client, &target).await?;
        if !volumes.is_empty() {
            return Ok(Some(format!(
                "it holds the local volumes {}",
                some_of(volumes.iter().map(|volume| &volume.name))
            )));
        }
        let mut facts = ceph::Facts::default();
        loop {
            match ceph::discover(&mut target, &facts).and_then(|()| {
                if target.osds.is_empty() {
                    ceph::inventory(&mut target, &facts)
                } else {
                    Ok(())
                }
            }) {
                Err(Next::Observe(query)) => {
                    ceph::observe(client, &query, &target, &mut facts).await
                }
                Err(Next::Wait(wait)) => return Err(ApiError::new(wait.message)),
                _ => {
                    return Ok((!target.osds.is_empty()).then(|| {
                        format!(
                            "it holds Ceph OSDs {}",
                            some_of(target.osds.iter().map(|osd| osd.id))
                        )
                    }));
                }
            }
        }
    }
}
