//! Leader election on a Lease.
//!
//! Expiry is measured on each process's own monotonic clock from the last change that it saw, never
//! from the timestamps in the Lease, so hosts' clocks need not agree. A renewal lets the leader act
//! for two thirds of the duration. That renew deadline comes well before any other may take over.
//!
//! Every replica runs every watch and controller, but only the leader's reconciles act. So a
//! standby's caches and timers are warm, and losing the Lease needs no restart.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::leadership::{LEASE, holder};
use crate::{ApiError, Cluster, Collection, Kube};

/// On the Lease: the node that the leader has to leave.
const LEAVING: &str = "noderepair.dev/leaving";
/// On the Lease: a standby on another node that offers to lead.
const CANDIDATE: &str = "noderepair.dev/volunteer";
pub struct Election {
    cluster: Arc<Cluster>,
    leases: Collection<Lease>,
    identity: String,
    duration: Duration,
}

/// The Lease's spec as last read, and since when it has been so.
type Sighting = Option<(Option<LeaseSpec>, Instant)>;

impl Election {
    /// A name for this process that no other has, nor this one after a restart.
    pub fn new_identity() -> String {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| LEASE.into());
        format!("{host}_{:08x}", rand::random::<u32>())
    }

    /// `None` if the replica takes part in no election.
    pub fn new(cluster: Arc<Cluster>, kube: &Kube, duration: Duration) -> Option<Self> {
        Some(Self {
            leases: kube.leases(),
            identity: cluster.leadership.identity.clone()?,
            cluster,
            duration,
        })
    }

    /// Runs for ever.
    pub async fn run(&self) {
        let (leadership, mut seen) = (&self.cluster.leadership, None);
        let (mut led, mut complained) = (false, false);
        loop {
            let started = self.cluster.now();
            let round = timeout(self.duration / 3, self.round(&mut seen)).await;
            let lapsed = !leadership.leads();
            match round.unwrap_or_else(|_| Err(ApiError::new("the API server did not answer"))) {
                Ok(won) => {
                    leadership.set_renew_deadline(won.then(|| started + self.duration * 2 / 3));
                    complained = false;
                }
                Err(error)
                    if !error.is_conflict()
                        && lapsed
                        && !std::mem::replace(&mut complained, true) =>
                {
                    tracing::warn!(%error, "nothing is repaired until the Lease can be taken");
                }
                Err(_) => {}
            }
            let leads = leadership.leads();
            if leads && (lapsed || !led) {
                tracing::info!(identity = self.identity, "leading");
                self.cluster.take_over();
            } else if led && !leads {
                tracing::warn!(identity = self.identity, "no longer leading");
            }
            led = leads;
            sleep(if leads && !leadership.wants_to_step_down() {
                self.duration / 6
            } else {
                self.duration / 30
            })
            .await;
        }
    }

    /// Takes, renews or hands over the Lease, and says whether this process now holds it.
    async fn round(&self, seen: &mut Sighting) -> Result<bool, ApiError> {
        let lease = self.leases.get(LEASE).await?;
        // A Lease that somebody deleted may still have a leader who has not noticed yet.
        let never_existed = seen.is_none() && lease.is_none();
        let spec = (lease.as_ref()).map(|it| it.spec.clone().unwrap_or_default());
        let since = match seen {
            Some((known, since)) if *known == spec => *since,
            _ => seen.insert((spec.clone(), Instant::now())).1,
        };
        let duration = spec
            .and_then(|spec| spec.lease_duration_seconds?.try_into().ok())
            .map_or(self.duration, Duration::from_secs);
        let expired = since.elapsed() >= duration;

        let Some(lease) = lease else {
            if !(never_existed || expired || self.cluster.leadership.leads()) {
                return Ok(false);
            }
            let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": LEASE}, "spec": self.claim(None, &self.identity)});
            return self.leases.create(LEASE, &lease).await.map(|_| true);
        };
        match holder(&lease) {
            Some(holder) if holder == self.identity => self.renew(&lease).await,
            Some(_) if !expired => self.offer_candidacy(&lease).await.map(|()| false),
            _ => self.assign(&lease, &self.identity, None).await,
        }
    }

    async fn renew(&self, lease: &Lease) -> Result<bool, ApiError> {
        let leadership = &self.cluster.leadership;
        let leaving = (leadership.node.as_deref()).filter(|_| leadership.wants_to_step_down());
        let (Some(_), Some(candidate)) = (leaving, lease.annotations().get(CANDIDATE)) else {
            return self.assign(lease, &self.identity, leaving).await;
        };
        leadership.step_down();
        let message = "handing the Lease over, as this replica's node is to be repaired";
        tracing::info!(to = candidate, "{message}");
        self.assign(lease, candidate, None).await.map(|_| false)
    }

    /// Gives the Lease to `holder`, and says whether that is this process.
    async fn assign(
        &self,
        lease: &Lease,
        holder: &str,
        leaving: Option<&str>,
    ) -> Result<bool, ApiError> {
        let annotations = json!({LEAVING: leaving, CANDIDATE: null});
        let claim = self.claim(Some(lease), holder);
        self.write(lease, annotations, claim).await?;
        Ok(holder == self.identity)
    }

    /// Offers to take over from a leader whose node is to be repaired, from a node that is not next in line.
    async fn offer_candidacy(&self, lease: &Lease) -> Result<(), ApiError> {
        let annotations = lease.annotations();
        let (Some(leaving), None) = (annotations.get(LEAVING), annotations.get(CANDIDATE)) else {
            return Ok(());
        };
        let is_safe = |name: &String| {
            let fleet = self.cluster.fleet();
            name != leaving
                && (fleet.node(name)).is_some_and(|it| it.is_ready() && !it.unschedulable)
        };
        if self.cluster.unready().is_some()
            || !self.cluster.leadership.node.as_ref().is_none_or(is_safe)
        {
            return Ok(());
        }
        self.write(lease, json!({CANDIDATE: self.identity}), json!({}))
            .await
    }

    fn claim(&self, lease: Option<&Lease>, identity: &str) -> Value {
        let now = k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime(Timestamp::now());
        let mut spec = json!({"holderIdentity": identity, "renewTime": now, "leaseDurationSeconds": self.duration.as_millis().div_ceil(1000)});
        if lease.and_then(holder) != Some(identity) {
            let transitions = lease.and_then(|lease| lease.spec.as_ref()?.lease_transitions);
            spec["acquireTime"] = json!(now);
            spec["leaseTransitions"] =
                json!(transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec
    }

    /// Applies only to the version that was read.
    async fn write(&self, lease: &Lease, annotations: Value, spec: Value) -> Result<(), ApiError> {
        let patch = json!({"metadata": {"resourceVersion": lease.metadata.resource_version, "annotations": annotations}, "spec": spec});
        self.leases.patch(LEASE, patch).await.map(drop)
    }

    /// Frees the Lease, if it is ours, so that a standby takes over at once.
    pub async fn resign(&self) {
        self.cluster.leadership.step_down();
        let release = async {
            let lease = self.leases.get(LEASE).await.ok()?;
            let lease = lease.filter(|lease| holder(lease) == Some(&self.identity))?;
            let vacant = json!({"holderIdentity": null});
            self.write(&lease, json!({}), vacant).await.ok()
        };
        if let Ok(Some(())) = timeout(Duration::from_secs(2), release).await {
            tracing::info!("gave the Lease up");
        }
    }
}
