//! The calls of each kind of provider: what each needs first, must answer, and leaves behind.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use noderepair_api::ProviderKind;
use noderepair_cloud::{
    Error, Group, Grouper, LaunchRequest, Launcher, Lifecycle, MachineState, PowerAction, Provider,
    capabilities,
};
use noderepair_sandbox::{Machine, eventually};

use crate::fixture::Fixture;

pub const FIRST_MACHINES: usize = 3;
const SET_LABEL: (&str, &str) = ("noderepair.dev/node-set", "workers");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Check,
    Describe,
    Named,
    History,
    Power(PowerAction),
    SuspendAutoHealing,
    HealingForbidden,
    ReportHealth,
    ScheduledEvents,
    Launch,
    List,
    Delete,
    GroupOf,
    Group,
    Remove { shrink: bool },
    Resize,
    DeleteDetached,
}

/// Every call that the fixture's provider offers.
pub fn operations<F: Fixture>() -> Result<Vec<Operation>> {
    use Operation::*;
    use PowerAction::{Off, On, Reboot, Reset};

    let spec = F::start()?.settings()?;
    let mut all = vec![Check, Describe, Named, History];
    let capabilities = capabilities(&spec);
    let is_offered = |it: &PowerAction| {
        spec.has_power() && (!capabilities.cannot_restart || [Off, On].contains(it))
    };
    all.extend(
        [Reboot, Reset, Off, On]
            .into_iter()
            .filter(is_offered)
            .map(Power),
    );
    match spec.kind() {
        ProviderKind::Direct => all.extend([Launch, List, Delete]),
        ProviderKind::Group => all.extend([GroupOf, Group, Remove { shrink: false }]),
        ProviderKind::PowerOnly => {}
    }
    if capabilities.schedules_events {
        all.push(ScheduledEvents);
    }
    if capabilities.detaches {
        all.extend([Remove { shrink: true }, Resize, DeleteDetached]);
    }
    if capabilities.suspends_auto_healing {
        all.push(SuspendAutoHealing);
    }
    if capabilities.reports_health {
        all.extend([HealingForbidden, ReportHealth]);
    }
    Ok(all)
}

/// A fresh emulator, made ready for one operation on the last of its first machines.
pub struct Trial<F> {
    pub fixture: F,
    operation: Operation,
    id: String,
    machine: Machine,
    group: Group,
}

impl<F: Fixture> Trial<F> {
    pub async fn prepare(operation: Operation) -> Result<Self> {
        let fixture = F::start()?;
        let provider = fixture.connect()?;
        let (id, machine) = fixture.machines().pop().context("no machine")?;
        let mut group = Group::default();
        if let Lifecycle::Group(grouper) = provider.lifecycle() {
            group = grouper.group_of(&id).await?.context("no group")?;
        }
        let trial = Self {
            fixture,
            operation,
            id,
            machine,
            group,
        };
        match operation {
            Operation::Power(PowerAction::On) => {
                provider.power(&trial.id, PowerAction::Off).await?;
                let off = async || trial.is_in(&*provider, MachineState::Off).await;
                eventually("the machine is off", off).await?;
            }
            Operation::List => {
                for name in ["new-1", "new-2", "new-3"] {
                    launcher(&*provider)?.launch(&request(name)).await?;
                }
            }
            Operation::DeleteDetached => {
                let grouper = grouper(&*provider)?;
                grouper.remove(&trial.group, &trial.id, true).await?;
                let left = async || Ok(grouper.group_of(&trial.id).await?.is_none());
                eventually("the machine has left its group", left).await?;
            }
            _ => {}
        }
        Ok(trial)
    }

    /// Makes the call once, and returns its error if it gave one. A wrong answer fails the test.
    pub async fn call(&self, provider: &dyn Provider) -> Result<Option<Error>> {
        match self.checked_call(provider).await {
            Ok(()) => Ok(None),
            Err(error) => error.downcast().map(Some),
        }
    }

    async fn checked_call(&self, provider: &dyn Provider) -> Result<()> {
        let (id, group) = (&self.id, &self.group);
        match self.operation {
            Operation::Check => provider.check().await?,
            Operation::Describe => {
                let machine = provider.describe(id).await?.context("called gone")?;
                ensure!(machine.provider_id == *id, "{machine:?}");
                ensure!(machine.state == MachineState::Running, "{machine:?}");
            }
            Operation::Named => {
                let name = format!("{}.example.com", self.machine.name().to_uppercase());
                let found = provider.named(&name).await?;
                ensure!(
                    found.iter().map(|it| &it.provider_id).eq([id]),
                    "not found, or not alone"
                );
            }
            Operation::History => {
                let records = provider.power_history(id).await?.unwrap_or_default();
                ensure!(records.is_empty(), "invented {records:?}");
            }
            Operation::Power(action) => provider.power(id, action).await?,
            Operation::SuspendAutoHealing => provider.suspend_auto_healing(id, true).await?,
            Operation::HealingForbidden => ensure!(provider.healing_forbidden().await?.is_none()),
            Operation::ScheduledEvents => ensure!(provider.scheduled_events().await?.is_empty()),
            Operation::ReportHealth => {
                let unhealthy = [(self.machine.name().into(), "Ready is Unknown".into())];
                provider.report_health(&unhealthy.into()).await?;
            }
            Operation::Launch => {
                let launched = launcher(provider)?.launch(&request("new-1")).await?;
                ensure!(self.ids(FIRST_MACHINES) == [launched.provider_id].into());
            }
            Operation::List => {
                let labels = [(SET_LABEL.0.into(), SET_LABEL.1.into())].into();
                let listed = launcher(provider)?.list(&labels).await?;
                let ids: BTreeSet<_> = listed.iter().map(|it| it.provider_id.clone()).collect();
                ensure!(ids == self.ids(FIRST_MACHINES), "listed {ids:?}");
                ensure!(ids.len() == listed.len(), "listed a machine twice");
            }
            Operation::Delete => launcher(provider)?.delete(id).await?,
            Operation::GroupOf => {
                let found = grouper(provider)?.group_of(id).await?;
                self.check_group(found.context("called groupless")?)?;
            }
            Operation::Group => self.check_group(grouper(provider)?.group(&group.id).await?)?,
            Operation::Remove { shrink } => grouper(provider)?.remove(group, id, shrink).await?,
            Operation::Resize => grouper(provider)?.resize(group, group.desired + 1).await?,
            Operation::DeleteDetached => grouper(provider)?.delete(id).await?,
        }
        Ok(())
    }

    /// Repeats the call as the operator would, and checks that all ends as after a single one.
    pub async fn repeat_and_settle(&self) -> Result<()> {
        let provider = self.fixture.connect()?;
        eventually("the repeated call is accepted", async || {
            if self.may_repeat(&*provider).await?
                && let Some(error) = self.call(&*provider).await?
            {
                // A service may refuse what is done already.
                let is_power = matches!(self.operation, Operation::Power(_));
                ensure!(is_power && error.had_no_effect(), error);
                return self.is_done(&*provider).await;
            }
            Ok(true)
        })
        .await?;
        eventually("the call's effect shows", async || {
            self.is_done(&*provider).await
        })
        .await?;
        for (id, other) in &self.fixture.machines()[..FIRST_MACHINES - 1] {
            let untouched = other.is_on() && other.boots() == 1 && other.power_log().is_empty();
            ensure!(untouched, "the bystander {id} was touched");
        }
        Ok(())
    }

    /// A removal is never sent for a machine that its group no longer lists.
    async fn may_repeat(&self, provider: &dyn Provider) -> Result<bool> {
        if !matches!(self.operation, Operation::Remove { .. }) {
            return Ok(true);
        }
        let group = grouper(provider)?.group(&self.group.id).await?;
        ensure!(!group.busy, "the group is busy");
        Ok(group.members.contains(&self.id))
    }

    async fn is_done(&self, provider: &dyn Provider) -> Result<bool> {
        let size = async |expected: u32| {
            let group = grouper(provider)?.group(&self.group.id).await?;
            let full = group.desired == expected && group.members.len() == expected as usize;
            anyhow::Ok(full.then_some(group))
        };
        Ok(match self.operation {
            Operation::Power(PowerAction::Off) => {
                !self.machine.is_on() && self.is_in(provider, MachineState::Off).await?
            }
            Operation::Power(_) => {
                self.machine.boots() > 1 && self.is_in(provider, MachineState::Running).await?
            }
            Operation::Launch => self.ids(FIRST_MACHINES).len() == 1,
            Operation::Delete | Operation::DeleteDetached => self.machine.is_deleted(),
            Operation::Remove { shrink } => size(self.group.desired - u32::from(shrink))
                .await?
                .is_some_and(|group| !group.members.contains(&self.id)),
            Operation::Resize => size(self.group.desired + 1).await?.is_some(),
            _ => true,
        })
    }

    async fn is_in(&self, provider: &dyn Provider, state: MachineState) -> Result<bool> {
        Ok(provider.describe(&self.id).await?.map(|it| it.state) == Some(state))
    }

    fn check_group(&self, group: Group) -> Result<()> {
        let members: BTreeSet<_> = group.members.iter().cloned().collect();
        ensure!(members == self.ids(0), "{group:?}");
        ensure!(group.desired as usize == FIRST_MACHINES, "{group:?}");
        Ok(())
    }

    fn ids(&self, skip: usize) -> BTreeSet<String> {
        let machines = self.fixture.machines().into_iter();
        machines.skip(skip).map(|(id, _)| id).collect()
    }
}

pub fn request(name: &str) -> LaunchRequest {
    let labels = [SET_LABEL, ("noderepair.dev/launch", name)];
    LaunchRequest {
        replaces: None,
        name: name.into(),
        labels: BTreeMap::from(labels.map(|(key, value)| (key.into(), value.into()))),
        location: None,
        user_data: "#cloud-config\n".into(),
    }
}

fn launcher(provider: &dyn Provider) -> Result<&dyn Launcher> {
    match provider.lifecycle() {
        Lifecycle::Direct(launcher) => Ok(launcher),
        _ => bail!("the spec's kind is Direct, but the provider's is not"),
    }
}

fn grouper(provider: &dyn Provider) -> Result<&dyn Grouper> {
    match provider.lifecycle() {
        Lifecycle::Group(grouper) => Ok(grouper),
        _ => bail!("the spec's kind is Group, but the provider's is not"),
    }
}
