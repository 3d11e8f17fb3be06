//! What every provider can do, and what each kind adds.

use std::collections::BTreeMap;
use std::net::IpAddr;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use noderepair_api::{Launch, Target};
use secrecy::SecretString;

use crate::{Error, ErrorKind, Result};

/// Reads and powers machines, which it names by a Node's `spec.providerID`.
///
/// Every call is bounded in time and size, and none retries a change by itself: only the caller
/// knows whether a change may happen twice.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Proves that the credentials work, changing nothing.
    async fn check(&self) -> Result<()>;

    /// `None` means that these credentials see no such machine, which alone does not prove it gone.
    async fn describe(&self, provider_id: &str) -> Result<Option<Machine>>;

    /// Every machine that a Node of this name could be, for a Node whose provider ID names none.
    /// Letter case and domains do not count, so the caller must tell machines of one name apart.
    async fn named(&self, node_name: &str) -> Result<Vec<Machine>>;

    /// Asks for a change of power. `Ok` means accepted, not done.
    async fn power(&self, provider_id: &str, action: PowerAction) -> Result<()>;

    /// The machine's latest power actions, newest first; `None` where the provider keeps no record.
    async fn power_history(&self, provider_id: &str) -> Result<Option<Vec<PowerRecord>>>;

    /// What the provider says does not exist, of the server that it was configured to launch and of
    /// these locations. One sentence for each mistake.
    async fn check_server(&self, _locations: &[String]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// What would keep a repair from resetting, stopping or deleting the machine, as clauses such
    /// as "it is locked".
    async fn limitations(&self, _provider_id: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The machine's console output, or its BMC's event log; `None` where the provider keeps neither.
    /// It may hold join tokens: see [`scrub_log`](crate::scrub_log).
    async fn console_log(&self, _provider_id: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Keeps the machine's group from replacing it while its power is touched, or lets it again.
    /// Safe to repeat, and undoes only what it did itself.
    async fn suspend_auto_healing(&self, _provider_id: &str, _on: bool) -> Result<()> {
        Ok(())
    }

    /// Why the provider's own settings forbid automatic repairs, if they do.
    async fn healing_forbidden(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Tells the provider what is wrong with each unhealthy node, by name.
    async fn report_health(&self, _unhealthy: &BTreeMap<String, String>) -> Result<()> {
        Ok(())
    }

    /// The host that runs the machines of all these Nodes, if the provider has lost it.
    async fn lost_host(&self, _nodes: &[Target]) -> Result<Option<String>> {
        Ok(None)
    }

    /// What the provider is going to do to any machine that the credentials see.
    async fn scheduled_events(&self) -> Result<Vec<ScheduledEvent>> {
        Ok(Vec::new())
    }

    /// How this provider's machines come and go.
    fn lifecycle(&self) -> Lifecycle<'_>;
}

/// The three kinds of provider.
#[derive(Clone, Copy)]
pub enum Lifecycle<'a> {
    /// Launches and deletes single machines.
    Direct(&'a dyn Launcher),
    /// Owns the size of its groups and launches for itself.
    Group(&'a dyn Grouper),
    /// Cannot replace a machine.
    PowerOnly,
}

/// A provider that launches and deletes single machines.
#[async_trait]
pub trait Launcher: Send + Sync {
    /// Creates the machine. Repeating a request returns the machine that the first one made.
    async fn launch(&self, request: &LaunchRequest) -> Result<Machine>;

    /// Every machine that carries all of these labels.
    async fn list(&self, labels: &BTreeMap<String, String>) -> Result<Vec<Machine>>;

    /// Asks for the machine's deletion. One that is not found is no error.
    async fn delete(&self, provider_id: &str) -> Result<()>;

    /// Removes the user data that a launch has stored, whether or not its machine still exists.
    async fn remove_user_data(&self, _launch: &Launch) -> Result<()> {
        Ok(())
    }

    /// Deletes a machine that will not stop.
    async fn force_delete(&self, provider_id: &str) -> Result<()> {
        self.delete(provider_id).await
    }
}

/// A provider whose machines belong to groups that keep their own size.
#[async_trait]
pub trait Grouper: Send + Sync {
    /// The group that the machine belongs to right now.
    async fn group_of(&self, provider_id: &str) -> Result<Option<Group>>;

    /// The group with this ID, as it is right now.
    async fn group(&self, id: &str) -> Result<Group>;

    /// Takes the machine out of its group, which launches a successor unless it is to shrink. It is
    /// never sent for a machine that `group` does not list. `Ok` means accepted, not done.
    ///
    /// Where the provider detaches, the machine goes on running, and is then `delete`d. Elsewhere
    /// the group deletes it.
    async fn remove(&self, group: &Group, provider_id: &str, shrink: bool) -> Result<()>;

    /// What else a `remove` of this machine would destroy or rebuild, and the cure, in sentences.
    async fn collateral(&self, _group: &Group, _provider_id: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Sets the group's size. Only for a provider that detaches.
    async fn resize(&self, _group: &Group, _desired: u32) -> Result<()> {
        let message = "this provider's groups are not resized";
        Err(Error::new(ErrorKind::Rejected, message))
    }

    /// Deletes a machine that has left its group. One that is not found is no error. Only for a
    /// provider that detaches.
    async fn delete(&self, _provider_id: &str) -> Result<()> {
        let message = "this provider's machines are deleted by their group";
        Err(Error::new(ErrorKind::Rejected, message))
    }

    /// Deletes a member that will not stop. Its group lists it until `remove` follows.
    async fn force_delete(&self, provider_id: &str) -> Result<()> {
        self.delete(provider_id).await
    }
}

/// A group of machines, as its provider reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// Holds whatever the provider needs to find the group again, and reads well in a message.
    pub id: String,
    pub desired: u32,
    pub min: u32,
    pub max: u32,
    /// The members' provider IDs, spelt as their Nodes spell them: those that are starting too, but
    /// not those on their way out.
    pub members: Vec<String>,
    /// The group is changing and takes no request now.
    pub busy: bool,
    /// Why the group's latest change failed, if it did.
    pub failure: Option<String>,
}

impl Group {
    /// Whether it may shrink on the way back to `size`. A group refuses to go below its minimum.
    pub fn exceeds(&self, size: u32) -> bool {
        self.desired > size.max(self.min)
    }
}

/// A machine, as its provider reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub provider_id: String,
    pub name: String,
    pub state: MachineState,
    pub location: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub labels: BTreeMap<String, String>,
    /// When it was first created, by the provider's clock. No restart moves it.
    pub created_at: Option<DateTime<Utc>>,
    /// Why it cannot be powered off and on, as a clause such as "it is a Spot instance".
    pub cannot_stop: Option<String>,
    /// The name of its Node, where the provider knows that.
    pub node_name: Option<String>,
}

impl Machine {
    /// For a provider that knows no more of it.
    pub(crate) fn bare(provider_id: &str, name: &str, state: MachineState) -> Self {
        Self {
            provider_id: provider_id.into(),
            name: name.into(),
            state,
            location: None,
            addresses: Vec::new(),
            labels: BTreeMap::new(),
            created_at: None,
            cannot_stop: None,
            node_name: None,
        }
    }

    pub fn has_any_address(&self, addresses: &[String]) -> bool {
        let mut parsed = addresses.iter().filter_map(|it| it.parse::<IpAddr>().ok());
        parsed.any(|address| self.addresses.contains(&address))
    }

    pub(crate) fn carries(&self, labels: &BTreeMap<String, String>) -> bool {
        let carried = |(key, value)| self.labels.get(key) == Some(value);
        labels.iter().all(carried)
    }
}

/// A time in RFC 3339. One that cannot be read is unknown, and no reason to fail a call.
pub(crate) fn time(text: &str) -> Option<DateTime<Utc>> {
    Some(DateTime::parse_from_rfc3339(text).ok()?.to_utc())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MachineState {
    Running,
    /// Confirmed without power, with no action under way.
    Off,
    /// Between states, or in one that proves nothing; holds the provider's own word for it.
    Changing(String),
    /// Will never run; holds the provider's explanation.
    Broken(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerAction {
    /// Asks the operating system to restart.
    Reboot,
    /// Restarts without asking.
    Reset,
    /// Cuts the power.
    Off,
    On,
}

/// One entry of a provider's own record of power actions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PowerRecord {
    /// Unique for the machine; means nothing else.
    pub id: String,
    pub action: PowerAction,
    /// The provider's explanation, if it accepted the action and then failed at it.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduledEvent {
    pub provider_id: String,
    /// One of [`SCHEDULED_CONDITIONS`](noderepair_api::keys::SCHEDULED_CONDITIONS).
    pub condition: &'static str,
    pub not_before: DateTime<Utc>,
}

/// One machine to create, of the type and image that the provider was configured with.
#[derive(Clone, Debug)]
pub struct LaunchRequest {
    pub name: String,
    /// Includes a value unique to this launch, by which a repeat recognizes its own machine.
    pub labels: BTreeMap<String, String>,
    pub location: Option<String>,
    pub user_data: SecretString,
    /// The provider ID of the machine that would be deleted to make room. A limit that only some
    /// machines count toward is [`ErrorKind::NoRoom`] only if this one does.
    pub replaces: Option<String>,
}
