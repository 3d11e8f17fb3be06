//! Keeps the repairs that the operator opened for a bounded time and number.

use std::sync::Arc;

use kube::ResourceExt;
use noderepair_api::{Duration, NodeRepair, Phase, Time, Trigger};
use noderepair_fleet::{Fleet, is_in_history};
use noderepair_runtime::{Change, Cluster, audit};
use tokio::sync::Notify;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Duration,
    pub count: usize,
}

/// Runs for ever.
pub async fn run(cluster: Arc<Cluster>, retention: Retention) {
    let ended = Arc::new(Notify::new());
    let notifier = ended.clone();
    cluster.listen(move |_, change| match change {
        Change::Everything => notifier.notify_one(),
        Change::Repair { after, .. } if after.is_some_and(|it| it.phase().is_final()) => {
            notifier.notify_one()
        }
        _ => {}
    });
    loop {
        let repairs = cluster.repairs.state();
        let expired = expired(&repairs, &cluster.fleet(), retention, cluster.now());
        for repair in expired {
            if cluster.not_ready_reason().is_some() {
                continue;
            }
            if cluster.confirm_lead().await.is_err() {
                break;
            }
            let uid = repair.uid().unwrap_or_default();
            let deleted = cluster.api.delete_repair(repair.name(), &uid).await;
            audit(repair.set_name(), "prune repair", repair.name(), &deleted);
        }
        // Looking costs no request, so a plain interval does.
        let interval = retention
            .age
            .clamp(Duration::seconds(1), Duration::minutes(1));
        let _ = tokio::time::timeout(interval.to_std(), ended.notified()).await;
    }
}

fn expired<'a>(
    repairs: &'a [Arc<NodeRepair>],
    fleet: &Fleet,
    retention: Retention,
    now: Time,
) -> Vec<&'a NodeRepair> {
    let ours = repairs
        .iter()
        .filter(|repair| repair.spec.trigger != Trigger::Manual && repair.cause().is_some());
    let mut ended: Vec<_> = ours
        .filter_map(|repair| Some((repair.state().finished_at?, repair.as_ref())))
        .collect();
    ended.sort_by_key(|(finished, _)| std::cmp::Reverse(*finished));
    // Newest first, so those that are kept are at the front.
    let young = ended.partition_point(|(finished, _)| now < *finished + retention.age);
    ended
        .into_iter()
        .skip(young.min(retention.count))
        .map(|(_, repair)| repair)
        .filter(|repair| !repair.is_deleting() && !is_evidence(repair, repairs, fleet, now))
        .collect()
}

/// Whether forgetting the repair would lift a limit, or lose track of a machine.
fn is_evidence(repair: &NodeRepair, repairs: &[Arc<NodeRepair>], fleet: &Fleet, now: Time) -> bool {
    let state = repair.state();
    let launches = &state.machine.launches;
    if (state.machine_kept().is_some() && state.kept_until().is_none_or(|it| now < it))
        || launches.iter().any(|launch| !launch.kept.is_empty())
        || (state.phase == Phase::Failed && state.released_at.is_none())
    {
        return true;
    }
    let Some(set) = fleet.set(repair.set_name()).map(|set| &set.object) else {
        return false;
    };
    let window = set.spec.repair.relapse_window;
    let may_relapse = state.phase == Phase::Succeeded
        && repair.spec.trigger == Trigger::Health
        && state.finished_at.is_some_and(|at| now < at + window);
    may_relapse || !is_in_history(set, repair, repairs, now)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, fleet, repair};

    const NOTHING: Retention = Retention {
        age: Duration::seconds(0),
        count: 0,
    };

    fn pruned(repairs: &[Arc<NodeRepair>], retention: Retention, minute: i64) -> Vec<&str> {
        let expired = expired(repairs, &fleet(json!({})), retention, at(minute));
        expired.into_iter().map(NodeRepair::name).collect()
    }

    fn ended(phase: &str, mut status: Value) -> [Arc<NodeRepair>; 1] {
        status["phase"] = json!(phase);
        status["finishedAt"] = json!(at(0));
        [repair("it", "Health", status)]
    }

    #[test]
    fn the_oldest_go_first_by_count_or_by_age() {
        let repairs = [("b", 2), ("a", 1), ("c", 3)].map(|(name, minute)| {
            repair(
                name,
                "Health",
                json!({"phase": "Cancelled", "finishedAt": at(minute)}),
            )
        });
        let keep = |count| Retention {
            age: Duration::minutes(60),
            count,
        };
        assert!(pruned(&repairs, keep(3), 60).is_empty());
        assert_eq!(pruned(&repairs, keep(2), 60), ["a"]);
        assert_eq!(pruned(&repairs, keep(3), 62), ["b", "a"]);
    }

    #[test]
    fn a_running_repair_and_a_persons_own_are_never_pruned() {
        let done = json!({"phase": "Succeeded", "finishedAt": at(0)});
        let mut by_hand = repair("by-hand", "Health", done.clone());
        Arc::make_mut(&mut by_hand).metadata.annotations = None;
        let running = repair("running", "Health", json!({"phase": "Rebooting"}));
        assert!(
            pruned(
                &[repair("manual", "Manual", done), by_hand, running],
                NOTHING,
                9999
            )
            .is_empty()
        );
    }

    #[test]
    fn a_repair_stays_while_it_holds_a_node_or_a_machine() {
        let kept = json!({"attempts": [{"step": "Remove", "machineKept": "it has data"}]});
        assert!(pruned(&ended("Succeeded", kept), NOTHING, 9999).is_empty());
        assert!(pruned(&ended("Failed", json!({})), NOTHING, 9999).is_empty());
        assert_eq!(
            pruned(&ended("Failed", json!({"releasedAt": at(1)})), NOTHING, 1),
            ["it"]
        );
    }

    #[test]
    fn a_repair_stays_while_a_relapse_or_the_hourly_cap_would_count_it() {
        let replacing =
            json!({"attempts": [{"step": "Replace", "startedAt": at(0)}], "launches": [{}]});
        for repairs in [ended("Succeeded", json!({})), ended("Cancelled", replacing)] {
            assert!(pruned(&repairs, NOTHING, 59).is_empty());
            assert_eq!(pruned(&repairs, NOTHING, 60), ["it"]);
        }
    }
}
