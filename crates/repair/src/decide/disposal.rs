//! Whether, and when, the machine of a retired node is deleted.

use noderepair_api::conditions::some_of;
use noderepair_api::{
    LocalVolume, LocalVolumePolicy, NodeRepair, ProviderKind, ProviderSpec, Reason, Step,
    same_machine,
};
use noderepair_cloud::{Group, Machine};
use noderepair_fleet::Wait;
use noderepair_provisioning::deletion::Deletion;
use noderepair_runtime::known;

use super::presence::Presence;
use super::{Action, Flow, Query, Repair};

impl Repair<'_> {
    /// Volumes name their node by name, so under a namesake only those recorded earlier are ours.
    pub(super) fn local_volumes(&self) -> Flow<Vec<LocalVolume>> {
        let volumes = known(self.facts.local_volumes.as_ref(), Query::LocalVolumes)?.iter();
        Ok(volumes
            .filter(|volume| {
                self.namesake.is_none() || self.status.target.local_volumes.contains(volume)
            })
            .cloned()
            .collect())
    }

    /// Why the node's own data forbids deleting its machine, if it does.
    pub(super) fn data_to_keep(&self, volumes: &[LocalVolume]) -> Option<String> {
        let claims = volumes
            .iter()
            .map(|volume| format!("{}/{}", volume.claim_namespace, volume.claim_name));
        (!volumes.is_empty() && self.cleanup_policy().local_volumes == LocalVolumePolicy::Keep)
            .then(|| {
                format!(
                    "it holds the local volumes of {}, and cleanup.localVolumes is Keep",
                    some_of(claims)
                )
            })
            .or_else(|| self.osds_to_keep())
    }

    fn deletion<'d>(&'d self, machine: &'d Machine) -> Deletion<'d> {
        Deletion {
            machine,
            names: &self.status.target.former_names,
            retiring: Some(&self.status.target),
            local_volumes: self.cleanup_policy().local_volumes,
        }
    }

    /// Comes before everything that deletes the machine, or has its group do so.
    pub(super) fn reason_to_keep(&mut self, machine: &Machine) -> Flow<Option<String>> {
        self.discover_all_osds()?;
        self.note_former_names();
        if let Some(why) = self.data_to_keep(&self.local_volumes()?) {
            return Ok(Some(why));
        }
        let verdict = self
            .deletion(machine)
            .check(self.world.fleet, &self.facts.contents);
        verdict.map_err(|next| next.map(Query::Contents, |never| match never {}))
    }

    fn note_former_names(&mut self) {
        let (fleet, target) = (self.world.fleet, &self.status.target);
        let is_ours = |id: &str| same_machine(id, &target.provider_id);
        let targets = self.peers().map(|peer| &peer.state().target);
        let as_target = targets
            .filter(|it| is_ours(&it.provider_id))
            .flat_map(|it| it.names());
        let launches = self.peers().flat_map(NodeRepair::launches);
        let launches = launches.chain(self.set.into_iter().flat_map(|set| set.launches()));
        let as_launch = launches
            .filter(|it| is_ours(&it.provider_id))
            .flat_map(|it| &it.node_names);
        let mut names: Vec<String> = (target.names().chain(as_target))
            .chain(as_launch.map(String::as_str))
            .chain(fleet.former_names(&target.provider_id))
            .filter(|name| *name != target.node_name && *name != target.hostname)
            .map(Into::into)
            .collect();
        names.sort();
        names.dedup();
        self.status.target.former_names = names;
    }

    /// Verifies that the machine could be retired with no harm to anything else, touching nothing.
    pub(super) fn check_retirement(&mut self) -> Flow {
        self.check_fence()?;
        let Presence::Here(machine) = self.presence()? else {
            return Ok(());
        };
        if let Some(other) = self.deletion(machine).other_node(self.world.fleet) {
            let message = format!(
                "Machine {} may also be node {}, which has its name or address. Delete the Node that is stale.",
                machine.provider_id, other.name
            );
            let wait = Wait::stalled(
                Reason::ProviderIdUnusable,
                "one Node for the machine",
                message,
            );
            return Err(wait.back_off().into());
        }
        match &machine.cannot_stop {
            Some(why) => self.check_deletion_as_fence(machine, why),
            None => Ok(()),
        }
    }

    /// Why the machine cannot be deleted while it runs. OSDs are purged only after a fence.
    pub(super) fn obstacle_to_deletion_as_fence(
        &mut self,
        machine: &Machine,
    ) -> Flow<Option<String>> {
        let kept = self.reason_to_keep(machine)?;
        let osds = &self.status.target.osds;
        Ok(kept.or((!osds.is_empty()).then(|| {
            format!(
                "it holds Ceph OSDs {}",
                some_of(osds.iter().map(|osd| osd.id))
            )
        })))
    }

    pub(super) fn check_deletion_as_fence(&mut self, machine: &Machine, cannot_stop: &str) -> Flow {
        self.obstacle_to_deletion_as_fence(machine)?.map_or(Ok(()), |why| {
            let cure = match self.status.target.osds[..] {
                [] => "Move the data, or allow it in spec.cleanup",
                _ => "Purge the OSDs and delete the machine by hand",
            };
            let message = format!(
                "Machine {} can be fenced only by deleting it, since {cannot_stop}, but {why}. {cure}.",
                machine.provider_id
            );
            Err(Wait::stalled(Reason::HoldsData, "consent to lose data", message).back_off().into())
        })
    }

    pub(super) fn dispose_of_machine(&mut self) -> Flow {
        let machine = match self.presence()? {
            Presence::Gone => return Ok(()),
            Presence::Here(machine) => machine,
            // Only a person's word has got the repair this far, and no provider will ever know more.
            Presence::Unknown(why)
                if [
                    Reason::FenceNeeded,
                    Reason::ProviderIdUnusable,
                    Reason::MachineNotFound,
                ]
                .contains(&why.reason) =>
            {
                self.fence()?;
                self.status.target.local_volumes = self.local_volumes()?;
                self.attempt.machine_kept = "no provider knows it".into();
                return Ok(());
            }
            Presence::Unknown(why) => return Err(why.into()),
        };
        let message = format!(
            "Waiting for the provider to delete machine {}.",
            machine.provider_id
        );
        self.await_request(
            self.attempt.delete.as_ref(),
            Wait::progress(Reason::DeletingMachine, "the machine's deletion", message),
        )?;
        if self.group_deletes() {
            return self.await_deletion_by_group();
        }
        if self.attempt.delete.is_none() {
            self.fence()?;
        }
        self.status.target.local_volumes = self.local_volumes()?;
        let provider = self.policy.provider.as_ref();
        let power_only =
            provider.is_some_and(|provider| provider.kind() == ProviderKind::PowerOnly);
        let kept = match self.reason_to_keep(machine)? {
            None if power_only => Some("its provider deletes no machines".into()),
            None => self.await_accepted_launch()?,
            kept => kept,
        };
        match kept {
            Some(why) => {
                self.attempt.machine_kept = why;
                Ok(())
            }
            None => self.request(Action::DeleteMachine, |attempt| &mut attempt.delete),
        }
    }

    /// A machine that is off can still be mended, so it stays until a successor is on its way, or
    /// is refused for want of the room that it takes. Gives the reason to keep it for good, if any.
    fn await_accepted_launch(&mut self) -> Flow<Option<String>> {
        if self.attempt.step != Step::Replace
            || self.attempt.delete.is_some()
            || self.has_replacement()
            || self.lacks_room()
        {
            return Ok(None);
        }
        self.replacement()?;
        // A group that is not short of a machine has been shrunk on purpose.
        let is_short = |group: &Group| group.members.len() < group.desired as usize;
        let is_wanted = !self.has_groups() || self.group()?.is_some_and(is_short);
        Ok(is_wanted.then(|| "no successor was launched".into()))
    }

    /// Whether the last launch was refused for want of room in the old machine's own project.
    fn lacks_room(&self) -> bool {
        fn project(spec: &Option<ProviderSpec>) -> Option<(&str, Option<&str>)> {
            spec.as_ref().map(|spec| (spec.name(), spec.secret_name()))
        }
        let last = self.status.launches.last();
        last.is_some_and(|it| it.no_room && project(&it.provider) == project(&self.policy.provider))
    }

    /// Whether that machine's deletion comes next. With OSDs, Ceph may need the successor first.
    fn is_making_room(&self) -> bool {
        let is_next = self.status.target.osds.is_empty() || self.attempt.delete.is_some();
        self.lacks_room()
            && self.status.committed()
            && self.attempt.disposed_at.is_none()
            && is_next
    }

    /// A refusal that the deletion is about to mend is no failed launch.
    pub(super) fn excuse_lack_of_room(&mut self) {
        if self.is_making_room()
            && let Some(launch) = self.status.launches.last_mut()
        {
            launch.failed_at = None;
        }
    }

    pub(super) fn await_room(&self) -> Flow {
        if !self.is_making_room() {
            return Ok(());
        }
        let message = "The provider has no room for a successor until the old machine is deleted.";
        Err(
            Wait::progress(Reason::DeletingMachine, "the machine's deletion", message)
                .poll()
                .into(),
        )
    }
}
