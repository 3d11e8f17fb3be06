//! Whether a set's provider and bootstrap data are usable, found out with few calls.

use std::collections::HashMap;

use kube::ResourceExt;
use noderepair_api::{Duration, NodeSet, Reason, Time};
use noderepair_fleet::{Severity, Wait};
use noderepair_provisioning::bootstrap::Depth;
use noderepair_provisioning::{Failure, Machines};
use parking_lot::Mutex;

const WHILE_USABLE: Duration = Duration::minutes(15);
/// Asking takes several calls. An edit of the set or of a Secret is checked at once.
const WHILE_MISTAKEN: Duration = Duration::minutes(10);
const WHILE_FAILING: Duration = Duration::seconds(30);

#[derive(Clone)]
pub(crate) struct Check {
    version: (Option<String>, Option<i64>),
    pub flaw: Option<Wait>,
    /// A type, image or location that does not exist. It is reported, and stops nothing.
    pub mistake: Option<Wait>,
    pub expires: Time,
}

#[derive(Default)]
pub(crate) struct Readiness(Mutex<HashMap<String, Check>>);

impl Readiness {
    /// Has every set checked again, as when a Secret changes.
    pub fn forget(&self) {
        self.0.lock().clear();
    }

    pub async fn of(&self, set: &NodeSet, machines: &Machines, now: Time) -> Check {
        let (name, version) = (set.name_any(), (set.uid(), set.metadata.generation));
        let known = self.0.lock().get(&name).cloned();
        let depth = match known.filter(|check| check.version == version) {
            Some(check) if now < check.expires => return check,
            // An idle operator sends no write, not even a dry run. Each launch rehearses anyway.
            Some(check) if check.flaw.is_none() => Depth::Read,
            _ => Depth::Rehearse,
        };
        // An entry that `forget` wipes, so that a Secret which changes during the check is not missed.
        let mut check = Check {
            version,
            flaw: None,
            mistake: None,
            expires: now,
        };
        self.0.lock().insert(name.clone(), check.clone());
        let verdict = verify(set, machines, depth).await;
        check.flaw = verdict.err().map(|failure| failure.wait);
        check.expires = match &check.flaw {
            None => now + WHILE_USABLE,
            Some(flaw) if flaw.severity == Severity::Stalled => now + WHILE_FAILING,
            Some(flaw) => flaw.until.unwrap_or(now + WHILE_FAILING),
        };
        if let Some(flaw) = &mut check.flaw {
            flaw.until = None;
        } else if let Some(mistake) = find_mistake(set, machines).await {
            (check.mistake, check.expires) = (Some(mistake), now + WHILE_MISTAKEN);
        }
        if let Some(stored) = self.0.lock().get_mut(&name) {
            *stored = check.clone();
        }
        check
    }
}

async fn verify(set: &NodeSet, machines: &Machines, depth: Depth) -> Result<(), Failure> {
    if let Some(provider) = &set.spec.provider {
        machines.at(Some(provider), "").check().await?;
    }
    match &set.spec.template {
        Some(template) => machines.check_bootstrap(template, depth).await,
        None => Ok(()),
    }
}

/// Only a definite answer counts. Without one, a launch will tell.
async fn find_mistake(set: &NodeSet, machines: &Machines) -> Option<Wait> {
    let mistakes = machines.check_server(set).await.ok()?;
    let wait = Wait::stalled(
        Reason::ProviderRefused,
        "a mended template",
        mistakes.join(" "),
    );
    (!mistakes.is_empty()).then_some(wait)
}
