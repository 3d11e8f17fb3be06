//! What the provider can tell of the machine. "Not found" counts as gone only with proof.

use noderepair_api::Reason;
use noderepair_api::conditions::some_of;
use noderepair_cloud::{Machine, capabilities};
use noderepair_fleet::Wait;
use noderepair_runtime::Next;

use super::{Flow, Query, Repair};

/// What the provider can tell of the machine.
pub(super) enum Presence<'a> {
    Here(&'a Machine),
    /// Proven not to exist.
    Gone,
    Unknown(Wait),
}

impl<'a> Repair<'a> {
    pub(super) fn presence(&self) -> Flow<Presence<'a>> {
        let (node, id) = (self.node_name(), &self.status.target.provider_id);
        let unusable = |message: String| {
            Ok(Presence::Unknown(Wait::stalled(
                Reason::ProviderIdUnusable,
                "a usable providerID",
                message,
            )))
        };
        if self.policy.provider.is_none() {
            let message = format!("No provider can tell whether node {node} is powered off.");
            return Ok(Presence::Unknown(Wait::stalled(
                Reason::FenceNeeded,
                "a person to power it off",
                message,
            )));
        }
        if id.is_empty() {
            return unusable(format!(
                "Node {node} has no spec.providerID, so its machine is unknown. Set it, or run a cloud controller."
            ));
        }
        if let Some(why) = &self.unmatched {
            return Ok(Presence::Unknown(why.clone()));
        }
        // A provider that knows machines by their node's name would now reach the namesake's.
        let by_name = self
            .policy
            .provider
            .as_ref()
            .is_some_and(|provider| capabilities(provider).machine_id(node, "") == *id);
        if by_name && self.namesake.is_some() && self.status.committed() {
            let message = format!(
                "Node {node} has registered anew, so machine {id} may now be a successor's, and is not powered off. If it is the old one, power it off and delete that Node."
            );
            return Ok(match self.attempt.fenced_at {
                Some(_) => Presence::Gone,
                None => Presence::Unknown(Wait::stalled(
                    Reason::KubeletAlive,
                    "a person to power it off",
                    message,
                )),
            });
        }
        if let Some(doubt) = self.shared_machine() {
            return Ok(Presence::Unknown(doubt));
        }
        match self
            .facts
            .machine
            .as_ref()
            .ok_or(Next::Observe(Query::Machine))?
        {
            Ok(Some(machine)) => Ok(Presence::Here(machine)),
            Err(wait) => Ok(Presence::Unknown(wait.clone())),
            Ok(None) => self.prove_gone(),
        }
    }

    /// Why the target's provider ID may be another node's, if it may.
    pub(super) fn shared_machine(&self) -> Option<Wait> {
        let (node, id) = (self.node_name(), &self.status.target.provider_id);
        let names = self.world.fleet.nodes_of_machine(id).map(|twin| &twin.name);
        let twins: Vec<_> = names.filter(|twin| *twin != node).collect();
        (!twins.is_empty()).then(|| {
            let message = format!(
                "Node {node} shares its providerID {id} with {}, so its machine is in doubt.",
                some_of(twins)
            );
            Wait::stalled(Reason::ProviderIdUnusable, "a usable providerID", message).back_off()
        })
    }

    /// Credentials for another project find no machine either.
    fn prove_gone(&self) -> Flow<Presence<'a>> {
        let (node, id) = (self.node_name(), &self.status.target.provider_id);
        let deleted_as_surplus = self
            .peers()
            .flat_map(|peer| peer.launches())
            .chain(self.set.into_iter().flat_map(|set| set.launches()))
            .any(|launch| launch.provider_id == *id && launch.deleted_at.is_some());
        let left_group = self
            .status
            .group
            .as_ref()
            .is_some_and(|group| group.removal.is_some());
        let deletion = self.attempt.delete.as_ref();
        if deletion.is_some_and(|request| request.accepted_at.is_some())
            || deleted_as_surplus
            || (left_group && self.group_deletes())
        {
            return Ok(Presence::Gone);
        }
        let doubt = |why: &str| {
            let message = format!(
                "The provider finds no machine {id} for node {node}, but {why}. Check that the credentials are for the right project."
            );
            Ok(Presence::Unknown(
                Wait::stalled(
                    Reason::MachineNotFound,
                    "proof that the machine is gone",
                    message,
                )
                .back_off(),
            ))
        };
        // A Node stays Ready for a while after the power-off that comes before a deletion.
        if self.is_live() && deletion.is_none() {
            return doubt("its kubelet still reports");
        }
        let witnesses = self
            .set_state()
            .map(|set| set.witnesses(id))
            .unwrap_or_default();
        // With no witness to ask, a machine that was seen off and then ordered deleted is let go.
        if deletion.is_some() && self.attempt.fenced_at.is_some() && witnesses.is_empty() {
            return Ok(Presence::Gone);
        }
        match &self.facts.any_seen {
            None => return Err(Next::Observe(Query::AnySeen(witnesses))),
            Some(Ok(true)) => return Ok(Presence::Gone),
            Some(Err(wait)) => return Ok(Presence::Unknown(wait.clone())),
            Some(Ok(false)) => {}
        }
        doubt("it finds no other machine of the set either")
    }

    /// `None` is proof that the machine is gone.
    pub(super) fn machine(&mut self) -> Flow<Option<&'a Machine>> {
        match self.presence()? {
            Presence::Here(machine) => {
                self.status.target.location = machine.location.clone().unwrap_or_default();
                Ok(Some(machine))
            }
            Presence::Gone => Ok(None),
            Presence::Unknown(why) => Err(why.into()),
        }
    }
}
