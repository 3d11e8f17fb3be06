//! Finding a node's system behind its BMC, and changing its power.

use serde_json::json;

use super::LAYOUT;
use super::client::Bmc;
use super::inventory::canonical_uuid;
use super::wire::{ActionInfo, Collection, Reset, System};
use crate::http::Pages;
use crate::{ErrorKind, PowerAction, Result};

const SYSTEMS: &str = "/redfish/v1/Systems";
const MAX_PAGES: usize = 32;
const MAX_SYSTEMS: usize = 128;

impl Bmc {
    /// The node's system. Hardware does not vanish, so one that is not found is an error.
    pub async fn system(&self) -> Result<System> {
        let wrong = |problem: String| {
            let cause = format!("{problem}; check the node's entry in {}", LAYOUT.key);
            Err(self.error(ErrorKind::Rejected, &cause))
        };
        let links = match &self.entry.system {
            Some(id) => vec![format!("{SYSTEMS}/{id}")],
            None => self.members().await?,
        };
        if links.len() > 1 && self.entry.uuid.is_none() {
            let (count, first) = (links.len(), &links[0]);
            return wrong(format!(
                "it has {count} systems, such as {first}, and neither system nor uuid is set"
            ));
        }
        let (mut matching, mut others) = (Vec::new(), Vec::new());
        let mut pages = Pages::at_most(MAX_SYSTEMS);
        let too_slow = |cause: String| self.error(ErrorKind::Unavailable, &cause);
        for link in &links {
            pages.advance(0).map_err(too_slow)?;
            let system: System = self.get(link).await?;
            let uuid = system.uuid.as_deref().and_then(canonical_uuid);
            if self.entry.uuid.is_none() || self.entry.uuid == uuid {
                matching.push(system);
            } else {
                others.push(system.uuid.unwrap_or("none".into()));
            }
        }
        match (matching.pop(), &self.entry.system) {
            (None, _) if others.is_empty() => wrong("it has no system".into()),
            (None, _) => wrong(format!(
                "uuid does not match; the BMC reports {}",
                others.join(", ")
            )),
            (Some(_), _) if !matching.is_empty() => wrong("several systems have that uuid".into()),
            // Under an alias, a system could be listed for two nodes.
            (Some(system), Some(id)) if !system.id.eq_ignore_ascii_case(id) => {
                wrong(format!("system {id} calls itself {}", system.id))
            }
            (Some(system), _) => Ok(system),
        }
    }

    async fn members(&self) -> Result<Vec<String>> {
        let (mut links, mut page) = (Vec::new(), SYSTEMS.to_owned());
        let mut pages = Pages::at_most(MAX_PAGES);
        while pages.advance(links.len()).is_ok() {
            let Collection { members, next } = self.get(&page).await?;
            links.extend(members.into_iter().map(|member| member.target));
            match next {
                _ if links.len() > MAX_SYSTEMS => break,
                Some(next) => page = next,
                None => return Ok(links),
            }
        }
        let cause = format!(
            "its list of systems is too long; set the node's system in {}",
            LAYOUT.key
        );
        Err(self.error(ErrorKind::Rejected, &cause))
    }

    pub async fn power(&self, action: PowerAction) -> Result<()> {
        let system = self.system().await?;
        // Many BMCs refuse to do what is done already.
        if let (PowerAction::Off, Some("Off")) | (PowerAction::On, Some("On")) =
            (action, system.power_state.as_deref())
        {
            return Ok(());
        }
        let Some(reset) = system.actions.and_then(|actions| actions.reset) else {
            return Err(self.error(ErrorKind::Rejected, "its system offers no reset action"));
        };
        let reset_type = self.reset_type(&reset, action).await?;
        self.post(&reset.target, &json!({"ResetType": reset_type}))
            .await
    }

    /// A clause for each power action that the system does not offer.
    pub async fn limitations(&self) -> Result<Vec<String>> {
        let allowed = match self
            .system()
            .await?
            .actions
            .and_then(|actions| actions.reset)
        {
            Some(reset) => self.allowed_types(&reset).await?,
            None => Some(Vec::new()),
        };
        let lacks = |action| {
            let is_wanted = |it: &String| reset_types(action).contains(&it.as_str());
            allowed.as_ref().is_some_and(|it| !it.iter().any(is_wanted))
        };
        let actions = [
            (PowerAction::Reboot, "restart it gracefully"),
            (PowerAction::Reset, "reset it"),
            (PowerAction::Off, "power it off"),
            (PowerAction::On, "power it on"),
        ];
        let lacking = actions.into_iter().filter(|(action, _)| lacks(*action));
        Ok(lacking
            .map(|(_, verb)| format!("its BMC cannot {verb}"))
            .collect())
    }

    async fn reset_type(&self, reset: &Reset, action: PowerAction) -> Result<&'static str> {
        let wanted = reset_types(action);
        let Some(allowed) = self.allowed_types(reset).await? else {
            return Ok(wanted[0]);
        };
        let is_allowed = |it: &&str| allowed.iter().any(|one| one == it);
        wanted.iter().copied().find(is_allowed).ok_or_else(|| {
            let advice = match action {
                PowerAction::Reboot | PowerAction::Reset => "; use the step PowerCycle",
                PowerAction::Off | PowerAction::On => "",
            };
            let (wanted, allowed) = (wanted.join(" or "), allowed.join(", "));
            let cause = format!("its system allows no {wanted}, only {allowed}{advice}");
            self.error(ErrorKind::Rejected, &cause)
        })
    }

    /// `None` if the system does not say.
    async fn allowed_types(&self, reset: &Reset) -> Result<Option<Vec<String>>> {
        let allowed = match (&reset.allowed, &reset.info) {
            (None, Some(link)) => {
                let ActionInfo { parameters } = self.get(link).await?;
                let parameter = parameters.into_iter().find(|it| it.name == "ResetType");
                parameter.and_then(|it| it.allowable_values)
            }
            (allowed, _) => allowed.clone(),
        };
        Ok(allowed.filter(|allowed| !allowed.is_empty()))
    }
}

/// Never `PushPowerButton`: a toggle that is repeated undoes itself.
fn reset_types(action: PowerAction) -> &'static [&'static str] {
    match action {
        PowerAction::Reboot => &["GracefulRestart"],
        PowerAction::Reset => &["ForceRestart", "PowerCycle"],
        PowerAction::Off => &["ForceOff"],
        PowerAction::On => &["On", "ForceOn"],
    }
}
