//! Which pods to evict now, and what the rest are waiting for. Pure.

use std::collections::BTreeMap;
use std::sync::Arc;

use noderepair_api::{DrainPolicy, Duration, PodPolicy, Time, keys};

use crate::{Answer, Answers, Budget, Pod, PodRef};

/// A pod still terminating this long past its grace period has a kubelet that will not finish it.
const OVERDUE: Duration = Duration::seconds(30);

/// A node's pods, the budgets, and what the API server has said so far.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub pods: Vec<Arc<Pod>>,
    pub budgets: Vec<Arc<Budget>>,
    pub answers: Answers,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub pod: PodRef,
    pub ready: bool,
    /// The versions of the pod and its budgets, which are all that decide the answer.
    pub circumstances: String,
}

pub struct Rules {
    pub policy: DrainPolicy,
    /// Delete whatever is left, budgets and pod policy notwithstanding.
    pub force: bool,
    pub started_at: Time,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// Lanes run side by side. Pods of one budget share a lane, because the API server answers
    /// simultaneous claims on a budget with conflicts and half-second pauses.
    pub evict: Vec<Vec<Eviction>>,
    pub delete: Vec<PodRef>,
    pub terminating: Vec<PodRef>,
    /// By `namespace/name`: the budget's arithmetic, and the pods that it holds back.
    pub budgets: BTreeMap<String, (String, Vec<PodRef>)>,
    /// Pods that something other than a budget holds back, and what that is.
    pub blocked: Vec<(PodRef, String)>,
    /// Pods that the drain leaves where they are.
    pub staying: Vec<Arc<Pod>>,
    /// When this plan goes out of date by itself.
    pub until: Option<Time>,
}

impl Plan {
    pub fn is_done(&self) -> bool {
        self.evict.is_empty()
            && self.delete.is_empty()
            && self.terminating.is_empty()
            && self.budgets.is_empty()
            && self.blocked.is_empty()
    }

    fn look_again(&mut self, time: Option<Time>) {
        self.until = self.until.into_iter().chain(time).min();
    }
}

pub fn plan(workload: &Workload, rules: &Rules, now: Time) -> Plan {
    let (mut plan, mut lanes) = (Plan::default(), BTreeMap::<&str, Vec<Eviction>>::new());
    for pod in &workload.pods {
        let budgets: Vec<_> = workload
            .budgets
            .iter()
            .filter(|budget| budget.covers(pod))
            .collect();
        // Evicting a newcomer that ignores the cordon would bring the next one, for ever.
        let would_return =
            pod.tolerates_cordon && pod.created_at > rules.started_at && budgets.is_empty();
        let answer = workload.answers.get(&pod.id.uid);
        if pod.is_node_bound() || label(pod) == Some("skip") || would_return {
            plan.staying.push(pod.clone());
        } else if let Some(due) = pod.deletion_due {
            if now < due + OVERDUE {
                plan.terminating.push(pod.id.clone());
                plan.look_again(Some(due + OVERDUE));
            }
        } else if answer == Some(&Answer::Accepted) {
            plan.terminating.push(pod.id.clone());
        } else if rules.force {
            plan.delete.push(pod.id.clone());
        } else if let Some(objection) = objection(pod, &rules.policy) {
            plan.blocked.push((pod.id.clone(), objection));
        } else {
            let versions = budgets.iter().map(|budget| budget.version.as_str());
            let circumstances = versions
                .chain([pod.version.as_str()])
                .collect::<Vec<_>>()
                .join(" ");
            match (answer, budgets.as_slice()) {
                (
                    Some(Answer::Refused {
                        circumstances: then,
                        by_budget: true,
                        ..
                    }),
                    [budget],
                ) if *then == circumstances || (pod.ready && budget.allowed <= 0) => {
                    let arithmetic = format!(
                        "{} pods are healthy and it needs {}",
                        budget.healthy, budget.needed
                    );
                    let entry = plan
                        .budgets
                        .entry(format!("{}/{}", budget.namespace, budget.name));
                    entry
                        .or_insert((arithmetic, Vec::new()))
                        .1
                        .push(pod.id.clone());
                }
                (
                    Some(Answer::Refused {
                        circumstances: then,
                        message,
                        retry_at,
                        ..
                    }),
                    _,
                ) if *then == circumstances && retry_at.is_none_or(|time| now < time) => {
                    plan.blocked
                        .push((pod.id.clone(), format!("cannot be evicted: {message}")));
                    plan.look_again(*retry_at);
                }
                _ => {
                    let lane = lanes
                        .entry(budgets.first().map_or(&pod.id.uid, |budget| &budget.uid))
                        .or_default();
                    lane.push(Eviction {
                        pod: pod.id.clone(),
                        ready: pod.ready,
                        circumstances,
                    });
                }
            }
        }
    }
    plan.evict = lanes.into_values().collect();
    // Unready pods first: losing them costs the budget least.
    plan.evict
        .iter_mut()
        .for_each(|lane| lane.sort_by_key(|eviction| eviction.ready));
    plan
}

fn label(pod: &Pod) -> Option<&str> {
    pod.labels.get(keys::DRAIN).map(String::as_str)
}

/// Why the policy forbids evicting a pod, if it does.
fn objection(pod: &Pod, policy: &DrainPolicy) -> Option<String> {
    let key = keys::DRAIN;
    match label(pod) {
        _ if pod.finished => None,
        Some("evict") => None,
        Some("wait") => Some(format!("is labelled {key}=wait and has not finished")),
        Some(other) => Some(format!(
            "is labelled {key}={other}, which is none of skip, wait and evict"
        )),
        None if pod.controller.is_none() && policy.bare_pods == PodPolicy::Block => Some(format!(
            "has no controller to re-create it (delete it, label it {key}=evict, or set drain.barePods to Evict)"
        )),
        None if pod.empty_dir && policy.empty_dir == PodPolicy::Block => Some(format!(
            "has data in an emptyDir (delete it, label it {key}=evict, or set drain.emptyDir to Evict)"
        )),
        None => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(name: &str) -> Pod {
        let id = PodRef {
            namespace: "ns".into(),
            name: name.into(),
            uid: name.into(),
        };
        Pod {
            id,
            controller: Some("ReplicaSet".into()),
            ready: true,
            ..Pod::default()
        }
    }

    fn labelled(value: &str) -> Pod {
        Pod {
            labels: [(keys::DRAIN.into(), value.into())].into(),
            ..pod("p")
        }
    }

    fn planned(workload: &Workload, force: bool) -> Plan {
        let rules = Rules {
            policy: DrainPolicy::default(),
            force,
            started_at: Time::default(),
        };
        plan(workload, &rules, Time::default() + Duration::seconds(100))
    }

    fn fate(pod: Pod, force: bool) -> &'static str {
        let plan = planned(
            &Workload {
                pods: vec![Arc::new(pod)],
                ..Workload::default()
            },
            force,
        );
        let fates = [
            ("evict", plan.evict.len()),
            ("delete", plan.delete.len()),
            ("wait", plan.terminating.len()),
            ("block", plan.blocked.len()),
        ];
        fates
            .into_iter()
            .find(|(_, count)| *count > 0)
            .map_or("leave", |(fate, _)| fate)
    }

    #[test]
    fn each_kind_of_pod_meets_its_fate() {
        let due = |seconds| Some(Time::default() + Duration::seconds(seconds));
        let table = [
            (pod("plain"), "evict", "delete"),
            (
                Pod {
                    empty_dir: true,
                    ..pod("scratch")
                },
                "evict",
                "delete",
            ),
            (
                Pod {
                    mirror: true,
                    ..pod("static")
                },
                "leave",
                "leave",
            ),
            (
                Pod {
                    controller: Some("DaemonSet".into()),
                    ..pod("daemon")
                },
                "leave",
                "leave",
            ),
            (
                Pod {
                    controller: None,
                    ..pod("bare")
                },
                "block",
                "delete",
            ),
            (
                Pod {
                    controller: None,
                    finished: true,
                    ..pod("finished")
                },
                "evict",
                "delete",
            ),
            (
                Pod {
                    controller: None,
                    ..labelled("evict")
                },
                "evict",
                "delete",
            ),
            (labelled("skip"), "leave", "leave"),
            (labelled("wait"), "block", "delete"),
            (labelled("Skip"), "block", "delete"),
            (
                Pod {
                    finished: true,
                    ..labelled("wait")
                },
                "evict",
                "delete",
            ),
            (
                Pod {
                    deletion_due: due(71),
                    ..pod("terminating")
                },
                "wait",
                "wait",
            ),
            (
                Pod {
                    deletion_due: due(70),
                    ..pod("overdue")
                },
                "leave",
                "leave",
            ),
            (
                Pod {
                    tolerates_cordon: true,
                    created_at: due(5).unwrap(),
                    ..pod("newcomer")
                },
                "leave",
                "leave",
            ),
        ];
        for (pod, gently, forced) in table {
            assert_eq!(
                (fate(pod.clone(), false), fate(pod.clone(), true)),
                (gently, forced),
                "{pod:?}"
            );
        }
    }

    #[test]
    fn a_refused_eviction_is_retried_when_its_budget_has_room_and_not_before() {
        let budget = |version: &str, allowed| {
            let selector = Some(Default::default());
            vec![Arc::new(Budget {
                namespace: "ns".into(),
                name: "b".into(),
                version: version.into(),
                selector,
                allowed,
                ..Budget::default()
            })]
        };
        let mut workload = Workload {
            pods: vec![Arc::new(pod("a"))],
            budgets: budget("1", 0),
            ..Workload::default()
        };
        let circumstances = planned(&workload, false).evict[0][0].circumstances.clone();
        workload.answers.note(
            "a",
            Answer::Refused {
                circumstances,
                message: String::new(),
                by_budget: true,
                retry_at: None,
            },
            Time::default(),
        );
        assert!(planned(&workload, false).budgets.contains_key("ns/b"));
        workload.budgets = budget("2", 0);
        assert!(planned(&workload, false).evict.is_empty());
        workload.budgets = budget("3", 1);
        assert_eq!(planned(&workload, false).evict.len(), 1);
    }
}
