//! The calls of one drain, and what it remembers of their answers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream};
use noderepair_api::{Duration, Time};
use noderepair_runtime::{ApiError, Cluster, Waker, audit};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Answer, Answers, Eviction, NodeWatch, Pod, PodRef, Pods, Workload};

const CALLS_AT_ONCE: usize = 32;
/// With this many lanes, a list of a full node costs less than the events of their evictions.
const LARGE_ROUND: usize = 30;
/// For refusals that no watch will announce the end of, such as throttling.
const RETRY: Duration = Duration::seconds(5);
/// How long a round of evictions is given to take effect. A cancel waits this long at most.
const SETTLE: std::time::Duration = std::time::Duration::from_millis(500);

/// The drains under way, by the name of their repair.
pub struct Drains {
    cluster: Arc<Cluster>,
    pods: Arc<dyn Pods>,
    waker: Waker,
    sessions: Mutex<HashMap<String, Arc<Session>>>,
}

pub struct Session {
    cluster: Arc<Cluster>,
    pods: Arc<dyn Pods>,
    repair: String,
    node: String,
    watch: Box<dyn NodeWatch>,
    changes: Arc<Changes>,
    answers: Mutex<Answers>,
}

#[derive(Default)]
struct Changes {
    any: Notify,
    /// Whether a decision has read the watches since they last woke the repair.
    is_awaited: AtomicBool,
}

impl Drains {
    pub fn new(cluster: Arc<Cluster>, pods: Arc<dyn Pods>, waker: Waker) -> Self {
        Self {
            cluster,
            pods,
            waker,
            sessions: Mutex::default(),
        }
    }

    pub fn session(&self, repair: &str, node: &str) -> Arc<Session> {
        let start = || {
            let (waker, name) = (self.waker.clone(), repair.to_owned());
            let changes = Arc::new(Changes::default());
            let heard = changes.clone();
            let on_change = move || {
                heard.any.notify_one();
                if heard.is_awaited.swap(false, Ordering::SeqCst) {
                    waker.wake(&name);
                }
            };
            Session {
                cluster: self.cluster.clone(),
                pods: self.pods.clone(),
                repair: repair.into(),
                node: node.into(),
                watch: self.pods.watch(node, Arc::new(on_change)),
                changes,
                answers: Mutex::default(),
            }
        };
        self.sessions
            .lock()
            .entry(repair.into())
            .or_insert_with(|| Arc::new(start()))
            .clone()
    }

    pub fn end(&self, repair: &str) {
        self.sessions.lock().remove(repair);
    }
}

impl Session {
    /// Starts the watches, which wake nobody until they have been read.
    pub fn start(&self) {
        self.watch.start();
    }

    /// The pods and budgets as the watches have them. The next change wakes the repair.
    pub async fn workload(&self) -> Result<Workload, ApiError> {
        self.changes.is_awaited.store(true, Ordering::SeqCst);
        self.watched().await
    }

    async fn watched(&self) -> Result<Workload, ApiError> {
        let (pods, budgets) = self.watch.pods_and_budgets().await?;
        let mut answers = self.answers.lock();
        answers.follow(&pods);
        Ok(Workload {
            pods,
            budgets,
            answers: answers.clone(),
        })
    }

    pub async fn attached_volumes(&self, staying: &[Arc<Pod>]) -> Result<Vec<String>, ApiError> {
        self.changes.is_awaited.store(true, Ordering::SeqCst);
        self.watch.attached_volumes(staying).await
    }

    /// Evicts, and remembers each answer for the next plan.
    pub async fn evict(&self, lanes: &[Vec<Eviction>]) {
        // Not for a round that repeats refused evictions, which comes every few seconds.
        if lanes.len() >= LARGE_ROUND && self.answers.lock().is_empty() {
            self.watch.suspend();
        }
        stream::iter(lanes)
            .for_each_concurrent(CALLS_AT_ONCE, |lane| self.evict_in_turn(lane))
            .await;
    }

    /// Each evicted pod changes several times on its way out, and so does its budget. A quick drain
    /// waits for all that here, in place of a reconcile for each change, but never past `until`.
    pub async fn settle(&self, until: Time) {
        let Ok(left) = (until - self.cluster.now()).to_std() else {
            return;
        };
        let is_quick = |it: &Workload| it.answers.debounce_until(self.cluster.now()).is_some();
        let settled = async {
            while (self.watched().await).is_ok_and(|it| is_quick(&it) && it.is_settling()) {
                self.changes.any.notified().await;
            }
        };
        tokio::select! {
            biased;
            () = settled => {}
            () = self.cluster.clock.sleep(left.min(SETTLE)) => {}
        }
    }

    async fn evict_in_turn(&self, lane: &[Eviction]) {
        let (mut taken, mut is_spent) = (0, false);
        for eviction in lane {
            if self.cluster.not_ready_reason().is_some() {
                return;
            }
            let refusal = |message: &str, by_budget| Answer::Refused {
                circumstances: eviction.circumstances.clone(),
                message: message.into(),
                by_budget,
                retry_at: Some(self.cluster.now() + RETRY),
            };
            // A budget that has been used up, or has refused one ready pod, would refuse the rest.
            let answer = if is_spent {
                refusal("its budget allows no more disruptions", true)
            } else if let Err(error) = self.evict_one(&eviction.pod).await {
                // Even "not found" may be about the budget. The watch drops a pod that has gone.
                let by_budget = is_by_budget(&error);
                is_spent = by_budget && eviction.ready;
                let message = error.status().map(|it| it.message.clone());
                refusal(&message.unwrap_or_else(|| error.to_string()), by_budget)
            } else {
                taken += i32::from(eviction.ready);
                is_spent = eviction.ready && eviction.allowed == Some(taken);
                Answer::Accepted
            };
            self.note(&eviction.pod, answer);
        }
    }

    async fn evict_one(&self, pod: &PodRef) -> Result<(), ApiError> {
        let result = self.pods.evict(pod, false).await;
        if result.is_ok() {
            audit(&self.repair, "evict pod", &pod.to_string(), &result);
            let (repair, node) = (&self.repair, &self.node);
            let note = format!("NodeRepair {repair} evicted the pod from node {node}.");
            self.cluster
                .events
                .normal(pod.reference(), "Evicted", &note);
        }
        result
    }

    /// Deletes pods past their budgets, each with its own grace period.
    pub async fn delete(&self, pods: &[PodRef]) -> Result<(), ApiError> {
        delete_pods(&self.cluster, &*self.pods, &self.repair, pods, None).await?;
        pods.iter().for_each(|pod| self.note(pod, Answer::Accepted));
        Ok(())
    }

    fn note(&self, pod: &PodRef, answer: Answer) {
        let now = self.cluster.now();
        self.answers.lock().note(&pod.uid, answer, now);
    }
}

fn is_by_budget(error: &ApiError) -> bool {
    let details = error.status().and_then(|status| status.details.as_ref());
    let mut causes = details.into_iter().flat_map(|it| &it.causes);
    error.code() == Some(429) && causes.any(|it| it.reason == "DisruptionBudget")
}

/// A grace period of zero does not wait for the kubelet, and is safe only on a fenced node.
pub async fn delete_pods(
    cluster: &Cluster,
    api: &dyn Pods,
    by: &str,
    pods: &[PodRef],
    grace_seconds: Option<u32>,
) -> Result<(), ApiError> {
    let failure = Mutex::new(None);
    let (action, why) = match grace_seconds {
        Some(0) => ("force-delete pod", "at once, because its node is fenced"),
        _ => (
            "delete pod",
            "regardless of any budget, because the drain timed out and onTimeout is Force",
        ),
    };
    let note = format!("NodeRepair {by} deleted the pod {why}.");
    let delete = async |pod: &PodRef| {
        let result = api.delete(pod, grace_seconds).await;
        audit(by, action, &pod.to_string(), &result);
        match result {
            Ok(()) => cluster
                .events
                .warning(pod.reference(), "ForceDeleted", &note),
            Err(error) => *failure.lock() = Some(error),
        }
    };
    stream::iter(pods)
        .for_each_concurrent(CALLS_AT_ONCE, &delete)
        .await;
    failure.into_inner().map_or(Ok(()), Err)
}
