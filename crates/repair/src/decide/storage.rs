//! Keeping Ceph's data available and whole.

use noderepair_api::conditions::some_of;
use noderepair_api::{CephClusterNodes, CephPolicy, NodeRepair, Reason, Slot, Target};
use noderepair_fleet::Wait;
use noderepair_teardown::ceph;

use super::{Action, Flow, Query, Repair};

fn lift<T>(flow: ceph::Flow<T>) -> Flow<T> {
    flow.map_err(|next| next.map(Query::Ceph, Action::Ceph))
}

fn has_daemons(target: &Target) -> bool {
    !target.osds.is_empty() || !target.monitors.is_empty() || target.portable_osds
}

impl Repair<'_> {
    /// Rook names a host by name, so under a namesake only what was recorded earlier is ours.
    pub(super) fn discover_storage(&mut self) -> Flow {
        if self.namesake.is_some() {
            Ok(())
        } else {
            lift(ceph::discover(&mut self.status.target, &self.facts.ceph))
        }
    }

    /// Comes before deleting a machine. Ceph may know of OSDs on it whose Deployments are gone.
    pub(super) fn discover_all_osds(&mut self) -> Flow {
        self.discover_storage()?;
        if self.status.target.osds.is_empty() && self.namesake.is_none() {
            lift(ceph::inventory(&mut self.status.target, &self.facts.ceph))?;
        }
        Ok(())
    }

    /// Comes before evicting from a node, and before touching its power.
    pub(super) fn check_storage(&mut self) -> Flow {
        self.discover_storage()?;
        lift(ceph::may_stop(
            &self.status.target,
            self.is_live(),
            &self.facts.ceph,
        ))
    }

    /// Ceph's `ok-to-stop` lags, so it would approve two nodes that ask together.
    pub(super) fn check_storage_turn(&self, peers: &[&NodeRepair]) -> Flow {
        let busy = peers.iter().find(|peer| {
            peer.state().slot == Some(Slot::Live) && has_daemons(&peer.state().target)
        });
        match busy.filter(|_| {
            self.is_live()
                && has_daemons(&self.status.target)
                && self.status.slot.is_none()
                && !self.status.surplus
        }) {
            Some(peer) => {
                let message = format!(
                    "NodeRepair {} is disrupting Ceph node {}, and only one live one is disrupted at a time.",
                    peer.name(),
                    peer.node_name()
                );
                Err(Wait::blocked(
                    Reason::CephNotOkToStop,
                    format!("repair {}", peer.name()),
                    message,
                )
                .back_off()
                .into())
            }
            None => Ok(()),
        }
    }

    /// Purges the OSDs of a fenced machine, if `cleanup` allows.
    pub(super) fn purge_osds(&mut self) -> Flow {
        if self.attempt.purged_at.is_some() {
            return Ok(());
        }
        self.discover_all_osds()?;
        let policy = self.cleanup_policy();
        if policy.ceph == CephPolicy::Keep || self.status.target.osds.is_empty() {
            return Ok(());
        }
        let edit_cluster =
            policy.ceph_cluster_nodes == CephClusterNodes::Remove && self.namesake.is_none();
        let progress = lift(ceph::purge(
            &mut self.status.target,
            edit_cluster,
            &self.facts.ceph,
        ));
        // Waiting for Ceph may take days, and costs the provider nothing. Each change needs a fresh
        // fence, and so does an OSD that is up, as somebody may have started the machine again.
        if matches!(progress, Err(noderepair_runtime::Next::Act(_)))
            || self.facts.ceph.sees_up(&self.status.target)
        {
            self.fence()?;
        }
        progress?;
        self.attempt.purged_at = Some(self.now);
        Ok(())
    }

    /// Why the machine's OSDs forbid deleting it, if they do.
    pub(super) fn osds_to_keep(&self) -> Option<String> {
        let osds = &self.status.target.osds;
        (!osds.is_empty()
            && self.attempt.purged_at.is_none()
            && self.cleanup_policy().ceph == CephPolicy::Keep)
            .then(|| {
                format!(
                    "it holds Ceph OSDs {}, and cleanup.ceph is Keep",
                    some_of(osds.iter().map(|osd| osd.id))
                )
            })
    }
}
