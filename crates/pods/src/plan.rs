//! Which pods to evict now, and what the rest are waiting for. Pure.

use std::collections::BTreeMap;
use std::sync::Arc;

use noderepair_api::conditions::some_of;
use noderepair_api::{DrainPolicy, Duration, PodPolicy, Time, keys};

use crate::workload::circumstances;
use crate::{Answer, Budget, Group, Pod, PodRef, Workload};

/// A pod still terminating this long past its grace period has a kubelet that will not finish it.
const OVERDUE: Duration = Duration::seconds(30);

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub pod: PodRef,
    pub ready: bool,
    /// How many disruptions its budget allows, if it has exactly one.
    pub allowed: Option<i32>,
    /// The versions of the pod and its budgets.
    pub circumstances: String,
}

#[derive(Default)]
pub struct Rules {
    pub policy: DrainPolicy,
    /// Delete whatever is left, budgets and pod policy notwithstanding.
    pub force: bool,
    pub started_at: Time,
    pub terminating: Terminating,
    /// The origins of the pods that keep coming back.
    pub returning: Vec<String>,
    /// Whether every pod that the drain found on the node has left.
    pub was_emptied: bool,
    /// Whether pods leave group by group. Those of an unreachable node would never be seen to.
    pub is_ordered: bool,
    /// Whether the node is healthy, so that the drain can wait for a pod that asks for it.
    pub is_planned: bool,
}

/// How long a drain waits for a pod that is terminating.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Terminating {
    #[default]
    GracePeriod,
    NotAtAll,
    UntilGone,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// Lanes run side by side. Pods of one budget share a lane, because the API server answers
    /// simultaneous claims on a budget with conflicts and half-second pauses.
    pub evict: Vec<Vec<Eviction>>,
    pub delete: Vec<PodRef>,
    pub terminating: Vec<PodRef>,
    /// When the last of their grace periods ends.
    pub grace_ends_at: Option<Time>,
    /// Pods that keep coming back. They stay if they could be evicted: see [`Plan::check_returning`].
    pub returning: Vec<Arc<Pod>>,
    /// By `namespace/name`: the budget's arithmetic, and the pods that it holds back.
    pub budgets: BTreeMap<String, (String, Vec<PodRef>)>,
    /// Pods that something other than a budget holds back, and what that is.
    pub blocked: Vec<(PodRef, String)>,
    /// Pods that the drain leaves where they are.
    pub staying: Vec<Arc<Pod>>,
    /// The group that is leaving, and the next, if pods wait for their turn.
    pub groups: Option<(Group, Group)>,
    /// When this plan goes out of date by itself.
    pub until: Option<Time>,
}

impl Plan {
    pub fn is_done(&self) -> bool {
        self.evict.is_empty()
            && self.delete.is_empty()
            && self.terminating.is_empty()
            && !self.is_blocked()
    }

    pub fn is_blocked(&self) -> bool {
        !self.budgets.is_empty() || !self.blocked.is_empty()
    }

    /// Pods that are left in place stop together when the node does, so a budget must have room for
    /// all of its own. `refusals` are the answers to a dry-run eviction of each.
    pub fn check_returning(&mut self, budgets: &[Budget], refusals: &[(PodRef, String)]) {
        for pod in self.returning.clone() {
            let refusal = refusals.iter().find(|(refused, _)| *refused == pod.id);
            let is_short = |budget: &&Budget| {
                let ready = self
                    .returning
                    .iter()
                    .filter(|it| it.ready && budget.covers(it));
                let room = usize::try_from(budget.allowed).unwrap_or_default();
                ready.count() > room || (refusal.is_some() && room == 0)
            };
            match (
                budgets.iter().filter(|it| it.covers(&pod)).find(is_short),
                refusal,
            ) {
                (Some(budget), _) => self.hold_back(&pod, budget),
                (None, Some((_, why))) => self.refuse(&pod, why, budgets),
                (None, None) => {}
            }
        }
    }

    fn hold_back(&mut self, pod: &Pod, budget: &Budget) {
        let entry = self.budgets.entry(budget.to_string());
        (entry.or_insert((budget.arithmetic(), Vec::new())).1).push(pod.id.clone());
    }

    /// The API server does not say which budgets it means.
    fn refuse<'b>(&mut self, pod: &Pod, why: &str, budgets: impl IntoIterator<Item = &'b Budget>) {
        let budgets = match some_of(budgets.into_iter().filter(|it| it.covers(pod))) {
            names if names.is_empty() => names,
            names => format!(" (its budgets: {names})"),
        };
        (self.blocked).push((pod.id.clone(), format!("cannot be evicted{budgets}: {why}")));
    }

    fn look_again(&mut self, time: Option<Time>) {
        self.until = self.until.into_iter().chain(time).min();
    }
}

/// What is to become of one pod.
#[derive(PartialEq)]
enum Fate {
    Stays,
    /// It stays if it could be evicted.
    Returns,
    /// It is terminating, and no longer waited for.
    Overdue,
    Terminating,
    Blocked(String),
    Deleted,
    Evicted,
}

fn fate(pod: &Pod, workload: &Workload, rules: &Rules, now: Time) -> Fate {
    // Evicting a newcomer that ignores the cordon would bring the next one, for ever.
    let would_return = pod.tolerates_cordon
        && pod.created_at > rules.started_at
        && workload.budgets_of(pod).is_empty();
    let keeps_returning = !rules.returning.is_empty()
        && rules.returning.contains(&pod.origin())
        && (rules.was_emptied || !workload.answers.is_original(pod));
    match (pod.deletion_due, rules.terminating) {
        _ if pod.is_node_bound() || pod.is_skipped() || would_return => Fate::Stays,
        (Some(due), Terminating::GracePeriod) if now >= due + OVERDUE => Fate::Overdue,
        (Some(_), Terminating::NotAtAll) => Fate::Overdue,
        (Some(_), _) => Fate::Terminating,
        _ if workload.answers.get(&pod.id.uid) == Some(&Answer::Accepted) => Fate::Terminating,
        _ if rules.force && keeps_returning => Fate::Stays,
        _ if rules.force => Fate::Deleted,
        _ => match objection(pod, rules) {
            Some(objection) => Fate::Blocked(objection),
            None if keeps_returning => Fate::Returns,
            None => Fate::Evicted,
        },
    }
}

pub fn plan(workload: &Workload, rules: &Rules, now: Time) -> Plan {
    let (mut plan, mut lanes) = (Plan::default(), BTreeMap::<&str, Vec<Eviction>>::new());
    let fates: Vec<_> = (workload.pods.iter())
        .map(|pod| (pod, fate(pod, workload, rules, now)))
        .collect();
    let group = |pod: &Pod| {
        Group::of(pod)
            .ok()
            .filter(|_| rules.is_ordered && !pod.finished)
    };
    let leaving = fates
        .iter()
        .filter(|(_, fate)| !matches!(fate, Fate::Stays | Fate::Returns | Fate::Overdue));
    let first = leaving.filter_map(|(pod, _)| group(pod)).min();
    for (pod, fate) in fates {
        let later = first.zip(group(pod)).filter(|(first, own)| first < own);
        match fate {
            Fate::Stays => plan.staying.push(pod.clone()),
            Fate::Returns => {
                plan.returning.push(pod.clone());
                plan.staying.push(pod.clone());
            }
            Fate::Overdue => {}
            Fate::Terminating => {
                plan.terminating.push(pod.id.clone());
                plan.grace_ends_at = plan.grace_ends_at.max(pod.deletion_due);
                plan.look_again(
                    pod.deletion_due
                        .map(|it| it + OVERDUE)
                        .filter(|it| now < *it),
                );
            }
            Fate::Blocked(why) => plan.blocked.push((pod.id.clone(), why)),
            _ if later.is_some() => plan.groups = plan.groups.into_iter().chain(later).min(),
            Fate::Deleted => plan.delete.push(pod.id.clone()),
            Fate::Evicted => {
                let budgets = workload.budgets_of(pod);
                let answer = workload.answers.get(&pod.id.uid);
                let circumstances = circumstances(pod, &budgets);
                let refusal = match answer {
                    Some(Answer::Refused {
                        circumstances: then,
                        message,
                        by_budget,
                        retry_at,
                    }) => Some((*then == circumstances, message, *by_budget, *retry_at)),
                    _ => None,
                };
                let stands = |retry_at: Option<Time>| retry_at.is_none_or(|time| now < time);
                match (refusal, budgets.as_slice()) {
                    (Some((is_same, _, true, _)), [budget])
                        if budget.allowed <= 0 && (pod.ready || is_same) =>
                    {
                        plan.hold_back(pod, budget);
                    }
                    // The watch has yet to show the budget used up. If it never does, ask again.
                    (Some((true, _, true, retry_at)), [budget]) if stands(retry_at) => {
                        plan.hold_back(pod, budget);
                        plan.look_again(retry_at);
                    }
                    (Some((true, message, _, retry_at)), _) if stands(retry_at) => {
                        plan.refuse(pod, message, budgets.iter().map(|it| it.as_ref()));
                        plan.look_again(retry_at);
                    }
                    _ => {
                        let lane = lanes
                            .entry(budgets.first().map_or(&pod.id.uid, |budget| &budget.uid))
                            .or_default();
                        lane.push(Eviction {
                            pod: pod.id.clone(),
                            ready: pod.ready,
                            allowed: budgets
                                .first()
                                .filter(|_| budgets.len() == 1)
                                .map(|it| it.allowed),
                            circumstances,
                        });
                    }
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

/// Why the policy forbids evicting a pod, if it does.
fn objection(pod: &Pod, rules: &Rules) -> Option<String> {
    let (key, policy) = (keys::DRAIN, &rules.policy);
    if let (Err(order), false) = (Group::of(pod), pod.finished) {
        return Some(format!(
            "is labelled {}={order}, which is no integer",
            keys::DRAIN_ORDER
        ));
    }
    match pod.label(key) {
        _ if pod.finished => None,
        Some("evict") => None,
        Some("wait") => Some(format!("is labelled {key}=wait and has not finished")),
        Some(other) => Some(format!(
            "is labelled {key}={other}, which is none of skip, wait and evict"
        )),
        None if pod.label(keys::CLUSTER_API_DRAIN) == Some("wait-completed") => Some(format!(
            "is labelled {}=wait-completed and has not finished",
            keys::CLUSTER_API_DRAIN
        )),
        None if pod.do_not_disrupt && rules.is_planned => Some(format!(
            "is annotated {} and has not finished (remove that, or label it {key}=evict)",
            keys::DO_NOT_DISRUPT
        )),
        None if pod.controller.is_none()
            && !crate::surge::is_surged(pod)
            && policy.bare_pods == PodPolicy::Block =>
        {
            Some(format!(
                "has no controller to re-create it (delete it, label it {key}=evict, or set drain.barePods to Evict)"
            ))
        }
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
            force,
            ..Rules::default()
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

    fn marked(name: &str, key: &str, value: &str) -> Pod {
        Pod {
            labels: [(key.into(), value.into())].into(),
            ..pod(name)
        }
    }

    #[test]
    fn pods_leave_group_by_group() {
        let critical = |pod| Pod {
            is_critical: true,
            ..pod
        };
        let mut pods = vec![
            pod("first"),
            critical(pod("second")),
            marked("third", keys::DRAIN_ORDER, "9"),
            critical(marked("fourth", keys::DRAIN_ORDER, "9")),
            marked("fifth", keys::DRAIN_ORDER, "10"),
            marked("last", "longhorn.io/component", "instance-manager"),
        ];
        let rules = Rules {
            is_ordered: true,
            ..Rules::default()
        };
        let evicted = |pods: &[Pod]| {
            let workload = Workload {
                pods: pods.iter().cloned().map(Arc::new).collect(),
                ..Workload::default()
            };
            let plan = plan(&workload, &rules, Time::default());
            assert!(!plan.is_done() && plan.groups.is_some() == (pods.len() > 1));
            Vec::from_iter(plan.evict.into_iter().flatten().map(|it| it.pod))
        };
        while !pods.is_empty() {
            assert_eq!(evicted(&pods), [pods[0].id.clone()]);
            pods[0].deletion_due = Some(Time::default());
            assert_eq!(evicted(&pods), []);
            pods.remove(0);
        }
    }

    #[test]
    fn other_tools_marks_are_honoured_unless_ours_says_otherwise() {
        let protected = |pod| Pod {
            do_not_disrupt: true,
            ..pod
        };
        let mut overruled = marked("p", keys::CLUSTER_API_DRAIN, "skip");
        overruled.labels.insert(keys::DRAIN.into(), "evict".into());
        for (pod, is_planned, blocks, stays) in [
            (
                marked("p", keys::CLUSTER_API_DRAIN, "skip"),
                false,
                false,
                true,
            ),
            (
                marked("p", keys::CLUSTER_API_DRAIN, "wait-completed"),
                false,
                true,
                false,
            ),
            (overruled, false, false, false),
            (protected(pod("p")), true, true, false),
            (protected(pod("p")), false, false, false),
            (protected(labelled("evict")), true, false, false),
            (marked("p", keys::DRAIN_ORDER, "last"), false, true, false),
        ] {
            let workload = Workload {
                pods: vec![Arc::new(pod)],
                ..Workload::default()
            };
            let plan = plan(
                &workload,
                &Rules {
                    is_planned,
                    ..Rules::default()
                },
                Time::default(),
            );
            assert_eq!(
                (plan.is_blocked(), !plan.staying.is_empty()),
                (blocks, stays),
                "{workload:?}"
            );
        }
    }

    fn budget(name: &str, allowed: i32) -> Budget {
        Budget {
            namespace: "ns".into(),
            name: name.into(),
            selector: Some(Default::default()),
            allowed,
            ..Budget::default()
        }
    }

    #[test]
    fn a_pod_is_left_in_place_only_once_it_has_come_back_three_times() {
        // The pods that each look finds, a letter each. One is evicted after each look.
        for (case, looks, evicted) in [
            ("it keeps coming back", "a b c d e f g h i j", "abc"),
            (
                "three are bound just after the cordon",
                "a bcd cd d",
                "abcd",
            ),
            ("one comes after those", "a bcd cd d e f", "abcde"),
        ] {
            let (mut workload, mut evictions) = (Workload::default(), String::new());
            for look in looks.split(' ') {
                let pods = look.chars().map(|name| Arc::new(pod(&name.to_string())));
                workload.pods = pods.collect();
                workload.answers.follow(&workload.pods);
                let rules = Rules {
                    returning: workload.answers.returning().cloned().collect(),
                    ..Rules::default()
                };
                if let Some(first) = plan(&workload, &rules, Time::default())
                    .evict
                    .concat()
                    .first()
                {
                    (workload.answers).note(&first.pod.uid, Answer::Accepted, Time::default());
                    evictions += &first.pod.name;
                }
            }
            assert_eq!(evictions, evicted, "{case}");
        }
    }

    #[test]
    fn pods_that_keep_coming_back_stay_only_if_all_could_be_evicted() {
        let refusal = [(pod("a").id, "no".to_owned())];
        for (budgets, refusals, held, blocked) in [
            (vec![], &[][..], 0, ""),
            (vec![budget("b", 2)], &[], 0, ""),
            (vec![budget("b", 1)], &[], 1, ""),
            (vec![], &refusal, 0, "cannot be evicted: no"),
            (
                vec![budget("b", 2), budget("c", 2)],
                &refusal,
                0,
                "cannot be evicted (its budgets: ns/b, ns/c): no",
            ),
        ] {
            let mut plan = Plan {
                returning: vec![Arc::new(pod("a")), Arc::new(pod("b"))],
                ..Plan::default()
            };
            plan.check_returning(&budgets, refusals);
            let why = plan.blocked.first().map_or("", |it| &it.1);
            assert_eq!((plan.budgets.len(), why), (held, blocked));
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
        let evict = planned(&workload, false).evict;
        assert_eq!(evict.len(), 1);
        let eviction = &evict[0][0];
        assert_eq!(eviction.allowed, Some(1));

        // The budget was taken for used up, and has not changed since.
        for (seconds, evictions) in [(101, 0), (100, 1)] {
            let answer = Answer::Refused {
                circumstances: eviction.circumstances.clone(),
                message: String::new(),
                by_budget: true,
                retry_at: Some(Time::default() + Duration::seconds(seconds)),
            };
            workload.answers.note("a", answer, Time::default());
            assert_eq!(planned(&workload, false).evict.len(), evictions);
        }
    }
}
