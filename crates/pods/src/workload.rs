//! A node's pods, their budgets, and what the API server has said to a drain so far.

use std::sync::Arc;

use crate::{Answer, Answers, Budget, Pod};

#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub pods: Vec<Arc<Pod>>,
    pub budgets: Vec<Arc<Budget>>,
    pub answers: Answers,
}

impl Workload {
    pub(crate) fn budgets_of(&self, pod: &Pod) -> Vec<&Arc<Budget>> {
        self.budgets.iter().filter(|it| it.covers(pod)).collect()
    }

    /// Whether the evictions so far have yet to take effect. They have once a budget that held pods
    /// back allows more or, where none did, once the evicted pods are gone.
    pub(crate) fn is_settling(&self) -> bool {
        let mut is_waiting = false;
        for pod in &self.pods {
            match self.answers.get(&pod.id.uid) {
                Some(Answer::Accepted) => is_waiting = true,
                Some(Answer::Refused {
                    circumstances: then,
                    by_budget: true,
                    ..
                }) => {
                    let budgets = self.budgets_of(pod);
                    let has_room = budgets.iter().all(|it| it.allowed > 0);
                    if has_room && *then != circumstances(pod, &budgets) {
                        return false;
                    }
                    is_waiting = true;
                }
                _ => {}
            }
        }
        is_waiting
    }
}

/// The versions of a pod and its budgets, which are all that decide the answer to its eviction.
pub(crate) fn circumstances(pod: &Pod, budgets: &[&Arc<Budget>]) -> String {
    let versions = budgets.iter().map(|budget| budget.version.as_str());
    Vec::from_iter(versions.chain([pod.version.as_str()])).join(" ")
}

#[cfg(test)]
mod tests {
    use noderepair_api::Time;

    use super::*;

    /// Each pod is under one budget, of this version and with this much room.
    fn workload(answers: &[Answer], version: &str, allowed: i32) -> Workload {
        let budget = Budget {
            selector: Some(Default::default()),
            version: version.into(),
            allowed,
            ..Budget::default()
        };
        let mut workload = Workload {
            budgets: vec![Arc::new(budget)],
            ..Workload::default()
        };
        for (index, answer) in answers.iter().enumerate() {
            let mut pod = Pod::default();
            (pod.id.uid, pod.version) = (index.to_string(), "7".into());
            (workload.answers).note(&pod.id.uid, answer.clone(), Time::default());
            workload.pods.push(Arc::new(pod));
        }
        workload
    }

    #[test]
    fn evictions_have_settled_once_a_budget_has_room_or_the_pods_are_gone() {
        let refusal = |by_budget| Answer::Refused {
            circumstances: "1 7".into(),
            message: String::new(),
            by_budget,
            retry_at: None,
        };
        let (leaving, held) = (|| Answer::Accepted, || refusal(true));
        for (case, answers, version, allowed, is_settling) in [
            ("all have gone", vec![], "2", 0, false),
            ("one is leaving", vec![leaving()], "2", 1, true),
            ("only a refused pod", vec![refusal(false)], "2", 0, false),
            ("the watch is behind", vec![leaving(), held()], "1", 1, true),
            ("the budget is spent", vec![held()], "2", 0, true),
            ("it has room again", vec![leaving(), held()], "3", 1, false),
        ] {
            let workload = workload(&answers, version, allowed);
            assert_eq!(workload.is_settling(), is_settling, "{case}");
        }
    }
}
