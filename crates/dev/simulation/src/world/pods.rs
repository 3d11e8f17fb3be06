//! One Deployment under one PodDisruptionBudget.

use kube::core::Selector;
use noderepair_api::Time;
use noderepair_pods::{Budget, Pod, PodRef};

use noderepair_runtime::ApiError;
use serde_json::json;

use super::World;
use super::api::refusal;
use crate::scenario::Lie;

pub struct Replica {
    pub uid: String,
    pub host: usize,
    pub ready: bool,
    /// When its grace period ends, once it is terminating.
    pub stops_at: Option<Time>,
    created_at: Time,
    starts_at: Time,
}

impl World {
    pub(super) fn run_pods(&mut self) {
        let (now, mut pods) = (self.now, std::mem::take(&mut self.pods));
        let count = pods.len();
        pods.retain(|pod| {
            let stopped = pod.stops_at.is_some_and(|time| now >= time);
            self.node_of(pod.host).is_some() && !(stopped && self.hosts[pod.host].answers(now))
        });
        let mut changed = pods.len() != count;
        for pod in &mut pods {
            let node_is_ready = self.node_of(pod.host).is_some_and(|node| node.is_ready());
            let ready = node_is_ready && now >= pod.starts_at && pod.stops_at.is_none();
            changed |= std::mem::replace(&mut pod.ready, ready) != ready;
        }
        while pods.iter().filter(|pod| pod.stops_at.is_none()).count() < self.scenario.pods {
            let open = |host: &usize| {
                self.node_of(*host).is_some_and(|node| {
                    node.is_ready() && !node.unschedulable && node.taints.is_empty()
                })
            };
            let load = |host: &usize| pods.iter().filter(|pod| pod.host == *host).count();
            let Some(host) = (0..self.hosts.len()).filter(open).min_by_key(load) else {
                break;
            };
            pods.push(Replica {
                uid: format!("pod-{}", self.serial()),
                host,
                ready: false,
                stops_at: None,
                created_at: now,
                starts_at: self.later(2..=10),
            });
            changed = true;
        }
        self.pods = pods;
        self.pods_version += u64::from(changed);
    }

    pub fn pods_on(&self, node: &str) -> Vec<Pod> {
        let visible =
            |pod: &&Replica| self.hosts[pod.host].name == node && !self.lies(Lie::NodesLookEmpty);
        let view = |pod: &Replica| Pod {
            id: PodRef {
                namespace: "app".into(),
                name: pod.uid.clone(),
                uid: pod.uid.clone(),
            },
            version: pod.ready.to_string(),
            created_at: pod.created_at,
            deletion_due: pod.stops_at,
            controller: Some("ReplicaSet".into()),
            ready: pod.ready,
            ..Pod::default()
        };
        let pods = self.pods.iter().filter(visible);
        pods.map(view).collect()
    }

    pub fn budget(&self) -> Budget {
        let number = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        let healthy = number(self.pods.iter().filter(|pod| pod.ready).count());
        let needed = number(self.scenario.min_available);
        Budget {
            min_available: None,
            metadata: Default::default(),
            namespace: "app".into(),
            name: "app".into(),
            uid: "budget".into(),
            version: self.pods_version.to_string(),
            selector: Some(Selector::default()),
            allowed: (healthy - needed).max(0),
            healthy,
            needed,
            expected: number(self.scenario.pods),
        }
    }

    pub fn pod(&self, uid: &str) -> Option<&Replica> {
        self.pods.iter().find(|pod| pod.uid == uid)
    }

    pub fn evict(&mut self, uid: &str) -> Result<(), ApiError> {
        let Budget {
            healthy, needed, ..
        } = self.budget();
        let allowed = self
            .pod(uid)
            .is_none_or(|pod| healthy - i32::from(pod.ready) >= needed);
        if !allowed {
            return Err(refusal(
                429,
                json!({"causes": [{"reason": "DisruptionBudget"}]}),
            ));
        }
        self.terminate(uid);
        Ok(())
    }

    pub fn terminate(&mut self, uid: &str) {
        let stops_at = self.later(2..=10);
        for pod in self.pods.iter_mut().filter(|pod| pod.uid == uid) {
            pod.stops_at.get_or_insert(stops_at);
            pod.ready = false;
        }
        self.pods_version += 1;
        self.touch();
    }

    pub fn force_delete(&mut self, uid: &str) {
        self.pods.retain(|pod| pod.uid != uid);
        self.pods_version += 1;
        self.touch();
    }
}
