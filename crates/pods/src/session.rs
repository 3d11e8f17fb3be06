//! The calls of one drain, and what it remembers of their answers.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use noderepair_api::Duration;
use noderepair_runtime::{ApiError, Cluster, Waker, audit};
use parking_lot::Mutex;

use crate::{Answer, Answers, Eviction, NodeWatch, Pod, PodRef, Pods, Workload};

const CALLS_AT_ONCE: usize = 32;
/// For refusals that no watch will announce the end of, such as throttling.
const RETRY: Duration = Duration::seconds(5);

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
    answers: Mutex<Answers>,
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
            Session {
                cluster: self.cluster.clone(),
                pods: self.pods.clone(),
                repair: repair.into(),
                node: node.into(),
                watch: self.pods.watch(node, Arc::new(move || waker.wake(&name))),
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
    /// The pods and budgets as the watches have them. From now on, any change wakes the repair.
    pub async fn workload(&self) -> Result<Workload, ApiError> {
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
        self.watch.attached_volumes(staying).await
    }

    /// Evicts, and remembers each answer for the next plan.
    pub async fn evict(&self, lanes: &[Vec<Eviction>]) {
        stream::iter(lanes)
            .for_each_concurrent(CALLS_AT_ONCE, |lane| self.evict_in_turn(lane))
            .await;
    }

    async fn evict_in_turn(&self, lane: &[Eviction]) {
        // Once the budget has refused one ready pod, it would refuse the rest.
        let mut exhausted: Option<ApiError> = None;
        for Eviction {
            pod,
            ready,
            circumstances,
        } in lane
        {
            if self.cluster.not_ready_reason().is_some() {
                return;
            }
            let result = match &exhausted {
                Some(refusal) => Err(refusal.clone()),
                None => self.pods.evict(pod, false).await,
            };
            let answer = match &result {
                // Even "not found" may be about the budget. The watch drops a pod that has gone.
                Err(error) => {
                    let causes = error
                        .status()
                        .into_iter()
                        .flat_map(|status| &status.details)
                        .flat_map(|details| &details.causes);
                    let by_budget = error.code() == Some(429)
                        && causes
                            .into_iter()
                            .any(|cause| cause.reason == "DisruptionBudget");
                    if by_budget && *ready {
                        exhausted = Some(error.clone());
                    }
                    let message = error
                        .status()
                        .map_or_else(|| error.to_string(), |status| status.message.clone());
                    Answer::Refused {
                        circumstances: circumstances.clone(),
                        message,
                        by_budget,
                        retry_at: Some(self.cluster.now() + RETRY),
                    }
                }
                Ok(()) => Answer::Accepted,
            };
            if result.is_ok() {
                audit(&self.repair, "evict pod", &pod.to_string(), &result);
                let note = format!(
                    "NodeRepair {} evicted the pod from node {}.",
                    self.repair, self.node
                );
                self.cluster
                    .events
                    .normal(pod.reference(), "Evicted", &note);
            }
            self.note(pod, answer);
        }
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
