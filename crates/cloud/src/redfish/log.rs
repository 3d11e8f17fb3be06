//! A BMC's event logs, which are under the system with some vendors and under its manager with others.

use serde::Deserialize;
use serde_json::Value;

use super::client::Bmc;
use super::wire::{Collection, Link};
use crate::Result;

/// A BMC answers slowly, and may have many logs.
const MOST_SERVICES: usize = 3;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    entries: Option<Link>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entries {
    members: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    created: Option<String>,
    severity: Option<String>,
    message: Option<String>,
}

impl Bmc {
    /// The first page of each log, oldest entry first. `None` if it has no log.
    pub async fn event_log(&self) -> Result<Option<String>> {
        let system = self.system().await?;
        let mut services = self.log_services(&system.log_services).await?;
        if let Some(manager) = target(&system.links["ManagedBy"][0]).filter(|_| services.is_empty())
        {
            services = self
                .log_services(&self.get::<Value>(manager).await?["LogServices"])
                .await?;
        }
        // The system event log is the one that tells of hardware faults.
        let is_sel = |it: &Link| it.target.to_lowercase().contains("/sel");
        if services.iter().any(is_sel) {
            services.retain(is_sel);
        }
        let mut entries = Vec::new();
        for service in services.iter().take(MOST_SERVICES) {
            match self.entries(service).await {
                Err(error) if entries.is_empty() => return Err(error),
                more => entries.extend(more.unwrap_or_default()),
            }
        }
        entries.sort_by(|one, other| one.created.cmp(&other.created));
        let line = |it: Entry| {
            Vec::from_iter([it.created, it.severity, it.message].into_iter().flatten()).join(" ")
                + "\n"
        };
        Ok((!services.is_empty()).then(|| entries.into_iter().map(line).collect()))
    }

    async fn entries(&self, service: &Link) -> Result<Vec<Entry>> {
        Ok(match self.get::<Service>(&service.target).await?.entries {
            Some(link) => self.get::<Entries>(&link.target).await?.members,
            None => Vec::new(),
        })
    }

    async fn log_services(&self, link: &Value) -> Result<Vec<Link>> {
        Ok(match target(link) {
            Some(link) => self.get::<Collection>(link).await?.members,
            None => Vec::new(),
        })
    }
}

fn target(link: &Value) -> Option<&str> {
    link["@odata.id"].as_str()
}
