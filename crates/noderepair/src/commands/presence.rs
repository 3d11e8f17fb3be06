//! Where the operator is, as its Lease, Deployment and pods show.

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use noderepair_pods::reboot::OPERATOR_LABEL as LABEL;
use noderepair_runtime::{ApiError, Collection};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Session;
use super::output::remark;

pub const LEASE: &str = "noderepair";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    pub namespace: String,
    pub running: bool,
    pub evidence: String,
    /// A Lease outlives an uninstall; a Deployment or a pod does not.
    #[serde(skip)]
    pub workload: bool,
}

pub struct Presence {
    /// Where the operator is expected.
    namespace: String,
    /// Running ones first.
    pub sightings: Vec<Sighting>,
}

impl Presence {
    /// Trusts this computer's clock to say whether a Lease is fresh.
    pub async fn read(session: &Session) -> Result<Self, ApiError> {
        let fresh = |lease: &Lease| {
            let until = renewal(lease).and_then(|at| at.checked_add(duration(lease)).ok());
            holder(lease).is_some() && until.is_some_and(|until| Timestamp::now() < until)
        };
        Self::gather(session, &leases(session).await?, fresh).await
    }

    /// What to say if no operator runs in its namespace. Somebody who may not look is told nothing.
    pub async fn absence(session: &Session) -> Option<String> {
        let presence = Self::read(session).await.ok()?;
        (!presence.runs_here()).then(|| presence.describe())
    }

    /// Trusts no clock: a held Lease is watched until it is renewed, or its duration has passed.
    pub async fn verify(session: &Session) -> Result<Self, ApiError> {
        let first = leases(session).await?;
        let held = first.iter().filter(|lease| holder(lease).is_some());
        let patience = held.map(duration).max().unwrap_or_default();
        if !patience.is_zero() {
            let seconds = patience.as_secs();
            remark(format_args!(
                "Watching the operator's Lease for up to {seconds}s."
            ));
        }
        let deadline = tokio::time::Instant::now() + patience;
        let renewed = |lease: &Lease| {
            let same = |old: &Lease| old.uid() == lease.uid() && renewal(old) == renewal(lease);
            holder(lease).is_some() && !first.iter().any(same)
        };
        let mut latest = first.clone();
        while !latest.iter().any(renewed) && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(500)).await;
            latest = leases(session).await?;
        }
        Self::gather(session, &latest, renewed).await
    }

    async fn gather(
        session: &Session,
        leases: &[Lease],
        is_live: impl Fn(&Lease) -> bool,
    ) -> Result<Self, ApiError> {
        let mut sightings: Vec<_> = leases.iter().map(|it| of_lease(it, is_live(it))).collect();
        for pod in anywhere::<Pod>(session, |all| all.labels(LABEL)).await? {
            let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
            if phase == Some("Running") {
                sightings.push(sighting(&pod, true, "is running"));
            }
        }
        for deployment in anywhere::<Deployment>(session, |all| all.labels(LABEL)).await? {
            sightings.push(sighting(&deployment, false, "exists"));
        }
        sightings.sort_by_key(|sighting| !sighting.running);
        Ok(Self {
            namespace: session.namespace.clone(),
            sightings,
        })
    }

    pub fn here(&self) -> Option<&Sighting> {
        self.sightings
            .iter()
            .find(|it| it.namespace == self.namespace)
    }

    pub fn running(&self) -> Option<&Sighting> {
        self.sightings.iter().find(|it| it.running)
    }

    pub fn runs_here(&self) -> bool {
        self.here().is_some_and(|it| it.running)
    }

    pub fn describe(&self) -> String {
        let namespace = &self.namespace;
        match (self.here(), self.running()) {
            (Some(here), _) if here.running => format!("The operator runs: {}.", here.evidence),
            (_, Some(other)) => format!(
                "No operator runs in namespace {namespace}, but {}. Use -n {}.",
                other.evidence, other.namespace
            ),
            (Some(here), None) => format!("The operator does not run: {}.", here.evidence),
            (None, None) => format!(
                "No operator is evident in namespace {namespace}: it has no Lease {LEASE}, and no Deployment or pod labelled {LABEL}."
            ),
        }
    }
}

/// In every namespace, or in the operator's for somebody who may see no other.
async fn anywhere<K: Resource<DynamicType = ()> + Clone + DeserializeOwned>(
    session: &Session,
    narrow: impl Fn(Collection<K>) -> Collection<K>,
) -> Result<Vec<K>, ApiError> {
    match narrow(session.all()).list().await {
        Err(error) if error.code() == Some(403) => narrow(session.own()).list().await,
        listed => listed,
    }
}

async fn leases(session: &Session) -> Result<Vec<Lease>, ApiError> {
    // A node of the same name has a Lease too.
    let fields = format!("metadata.name={LEASE},metadata.namespace!=kube-node-lease");
    anywhere(session, |all| all.fields(&fields)).await
}

fn sighting<K: Resource<DynamicType = ()>>(object: &K, running: bool, state: &str) -> Sighting {
    let (kind, namespace) = (K::kind(&()), object.namespace().unwrap_or_default());
    Sighting {
        evidence: format!("{kind} {namespace}/{} {state}", object.name_any()),
        workload: kind != "Lease",
        namespace,
        running,
    }
}

fn of_lease(lease: &Lease, running: bool) -> Sighting {
    let state = match holder(lease) {
        Some(holder) if running => format!("is held by {holder}"),
        Some(holder) => format!("is no longer renewed by {holder}"),
        None => "has no holder".into(),
    };
    sighting(lease, running, &state)
}

fn holder(lease: &Lease) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|holder| !holder.is_empty())
}

fn renewal(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)
}

fn duration(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|it| it.lease_duration_seconds);
    Duration::from_secs(seconds.unwrap_or(15).unsigned_abs().into())
}
