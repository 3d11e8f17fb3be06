//! What earlier repairs and launches say about the next one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use kube::ResourceExt;
use noderepair_api::conditions::moment;
use noderepair_api::{
    Duration, History, Launch, LaunchResult, NodeRepair, NodeSet, Phase, Reason, Replacement, Step,
    Time, Trigger, keys,
};

use crate::Wait;

pub const HOUR: Duration = Duration::minutes(60);
/// Twice the highest `maxFailedLaunches`.
const RESULTS_KEPT: usize = 40;

/// The set's stored history, brought up to date with its launches and with these repairs.
pub fn history<'a>(
    set: &NodeSet,
    repairs: impl IntoIterator<Item = &'a NodeRepair>,
    now: Time,
) -> History {
    let repairs = of_set(set, repairs);
    History {
        replacements: replacements(set, &repairs, now),
        launches: launch_results(set, &repairs, &[]),
    }
}

/// Whether the set's limits would stand as they do if the repair were deleted.
pub fn is_in_history(
    set: &NodeSet,
    repair: &NodeRepair,
    repairs: &[Arc<NodeRepair>],
    now: Time,
) -> bool {
    let others = repairs.iter().map(Arc::as_ref);
    let others = others.filter(|other| other.name() != repair.name());
    history(set, others.clone().chain([repair]), now) == history(set, others, now)
}

fn of_set<'a>(
    set: &NodeSet,
    repairs: impl IntoIterator<Item = &'a NodeRepair>,
) -> Vec<&'a NodeRepair> {
    let name = set.name_any();
    let repairs = repairs.into_iter();
    repairs.filter(|repair| repair.set_name() == name).collect()
}

fn is_cancelled(repair: &NodeRepair) -> bool {
    let outcome = repair.state().outcome.as_ref();
    outcome.map_or(repair.phase(), |outcome| outcome.phase) == Phase::Cancelled
}

fn replacements(set: &NodeSet, repairs: &[&NodeRepair], now: Time) -> Vec<Replacement> {
    let stored = set.status.iter().flat_map(|it| &it.history.replacements);
    let mut all: BTreeSet<_> = stored.cloned().collect();
    for repair in repairs {
        let mut attempts = repair.state().attempts.iter();
        let replace = attempts.find(|attempt| attempt.step == Step::Replace);
        let Some(started_at) = replace.and_then(|attempt| attempt.started_at) else {
            continue;
        };
        let entry = Replacement {
            started_at,
            node_name: repair.node_name().into(),
        };
        if is_cancelled(repair) && repair.launches().is_empty() {
            all.remove(&entry);
        } else {
            all.insert(entry);
        }
    }
    all.into_iter()
        .filter(|it| now < it.started_at + HOUR)
        .collect()
}

/// `current` comes last, as the stored launches of the same token may be behind.
fn launch_results(set: &NodeSet, repairs: &[&NodeRepair], current: &[Launch]) -> Vec<LaunchResult> {
    let epoch = set.launch_epoch();
    let stored = set.status.iter().flat_map(|it| &it.history.launches);
    let mut results: BTreeMap<_, _> = stored
        .filter(|result| result.epoch == epoch)
        .map(|result| (&result.token, result.clone()))
        .collect();
    let launches = repairs.iter().flat_map(|repair| repair.launches());
    let launches = launches.chain(set.launches()).chain(current);
    for launch in launches.filter(|launch| launch.epoch == epoch) {
        let before = results.remove(&launch.token);
        let result = match (before, launch.failed_at.or(launch.joined_at)) {
            // The set may have taken back a node that its repair still lists as joined.
            (Some(before), _) if before.failure.is_some() => before,
            (before, Some(ended_at)) => LaunchResult {
                name: launch.name.clone(),
                token: launch.token.clone(),
                epoch: epoch.clone(),
                node_uid: launch.node_uid.clone(),
                location: launch.location.clone(),
                ended_at,
                failure: launch.failed_at.map(|_| launch.message.clone()),
                over_quota: launch.over_quota || launch.no_room,
                broke_at: before.and_then(|before| before.broke_at),
            },
            (_, None) => continue,
        };
        results.insert(&launch.token, result);
    }
    let mut results: Vec<_> = results.into_values().collect();
    for result in results.iter_mut().filter(|it| it.failure.is_none()) {
        note_early_failure(result, repairs, set.spec.repair.relapse_window);
    }
    results.sort_by_key(|result| result.broke_at.unwrap_or(result.ended_at));
    results.split_off(results.len().saturating_sub(RESULTS_KEPT))
}

/// A machine that joins and then breaks within the relapse window was a failed launch after all.
fn note_early_failure(result: &mut LaunchResult, repairs: &[&NodeRepair], window: Duration) {
    // A checker deletes its repair whether or not the node recovered, so only a commit tells.
    let for_health = |repair: &NodeRepair| match repair.spec.trigger {
        Trigger::Health => true,
        Trigger::External | Trigger::Maintenance => repair.state().committed(),
        _ => false,
    };
    let (cancelled, standing): (Vec<&NodeRepair>, Vec<_>) = repairs
        .iter()
        .filter(|repair| repair.node_uid() == result.node_uid && for_health(repair))
        .partition(|repair| is_cancelled(repair));
    let opened = |repair: &&NodeRepair| repair.seniority().0;
    let withdrawn = |time: &Time| cancelled.iter().filter_map(opened).any(|it| it == *time);
    let stored = result.broke_at.filter(|time| !withdrawn(time));
    let times = standing.iter().filter_map(opened).chain(stored);
    result.broke_at = times.filter(|time| *time < result.ended_at + window).min();
}

/// A set's failed launches in a row, under its present spec.
#[derive(Debug, Default, PartialEq)]
pub struct LaunchStreak {
    pub failures: u32,
    /// When the latest one failed, and why.
    pub last: Option<(Time, String)>,
    /// Whether the latest one failed for a quota.
    over_quota: bool,
    /// The locations whose latest launch failed, and when. A success elsewhere clears none.
    failed_in: BTreeMap<String, Time>,
}

/// `current` replaces the stored launches of the same token, which may be behind.
pub fn launch_streak(
    set: &NodeSet,
    repairs: &[Arc<NodeRepair>],
    current: &[Launch],
) -> LaunchStreak {
    let repairs = of_set(set, repairs.iter().map(Arc::as_ref));
    let window = set.spec.repair.relapse_window;
    let failure = |result: LaunchResult| match (result.failure, result.name) {
        (Some(why), name) => Some((result.ended_at, format!("{name}: {why}"))),
        (None, name) => Some((
            result.broke_at?,
            format!("{name} failed within {window} of joining"),
        )),
    };
    let results = launch_results(set, &repairs, current);
    let over_quota = results.last().is_some_and(|it| it.over_quota);
    let mut failed_in = BTreeMap::new();
    // A quota is the whole project's, and says nothing of a location.
    for result in results.iter().filter(|it| !it.over_quota) {
        match result.failure {
            Some(_) => failed_in.insert(result.location.clone(), result.ended_at),
            None => failed_in.remove(&result.location),
        };
    }
    let failures: Vec<_> = results.into_iter().rev().map_while(failure).collect();
    LaunchStreak {
        failures: u32::try_from(failures.len()).unwrap_or(u32::MAX),
        last: failures.into_iter().next(),
        over_quota,
        failed_in,
    }
}

impl LaunchStreak {
    /// When the latest launch in a location failed, if it did in the last hour. Launches go where
    /// this is least: where none failed, or else where one failed longest ago.
    pub fn failed_in(&self, location: &str, now: Time) -> Option<Time> {
        let failed_at = self.failed_in.get(location).copied();
        failed_at.filter(|time| now < *time + HOUR)
    }

    /// Where to launch a machine that would best be in `preferred`.
    pub fn location(&self, set: &NodeSet, preferred: &str, now: Time) -> String {
        let locations = set.spec.template.iter().flat_map(|it| &it.locations);
        let best = locations.min_by_key(|it| (self.failed_in(it, now), *it != preferred));
        best.map_or(preferred, String::as_str).into()
    }

    /// Why launching has stopped, if it has.
    pub fn stop(&self, set: &NodeSet) -> Option<Wait> {
        let limit = set.spec.limits.max_failed_launches;
        let (_, why) = self.last.as_ref().filter(|_| self.failures >= limit)?;
        let (brief, cure) = match self.over_quota {
            true => (
                "more quota",
                "Raise the quota at the provider, or free some of it, and then",
            ),
            false => ("a mended template", "Mend the NodeSet, or"),
        };
        let message = format!(
            "{} launches in a row have failed, and limits.maxFailedLaunches is {limit}. The last was {why}. {cure} \
             run: kubectl annotate --overwrite nodeset {} {}=$(date +%s)",
            self.failures,
            set.name_any(),
            keys::RESET_LAUNCHES,
        );
        Some(Wait::stalled(Reason::LaunchesStopped, brief, message))
    }

    /// Why no machine may be launched now, if none may.
    pub fn obstacle(&self, set: &NodeSet, now: Time) -> Option<Wait> {
        self.stop(set).or_else(|| {
            let (failed, why) = self.last.as_ref()?;
            let pause = Duration::seconds(1 << (2 * self.failures).min(10))
                .min(set.spec.repair.join_timeout);
            let until = Some(*failed + pause).filter(|until| now < *until)?;
            let next = moment(until);
            let (brief, failed) = match self.over_quota {
                true => ("more quota", "exceeded a quota"),
                false => ("the next launch", "failed"),
            };
            let message = format!("A launch {failed}: {why}. The next one starts at {next}.");
            Some(Wait::blocked(Reason::LaunchBackOff, brief, message).ends_at(until))
        })
    }
}

/// The name of the next repair for a Node. It follows from the Node and its earlier repairs, so that
/// opening it twice, from a stale cache or from two processes, makes one object.
pub fn incident_name(node: &str, uid: &str, repairs: &[Arc<NodeRepair>]) -> String {
    let earlier = repairs
        .iter()
        .filter(|repair| repair.spec.node_uid == uid && repair.cause().is_some())
        .filter_map(|repair| repair.metadata.uid.as_deref());
    let stem = node[..node.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    let uids = uid.to_owned() + &earlier.sorted().join("");
    let hash = ring::digest::digest(&ring::digest::SHA256, uids.as_bytes());
    format!("{stem}-{:.6}", hex::encode(hash))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn at(minutes: i64) -> Time {
        Time::default() + Duration::minutes(minutes)
    }

    fn set() -> NodeSet {
        let template = json!({"locations": ["a", "b", "c"], "bootstrap": {"kubeadm": {}}});
        let spec = json!({
            "selector": {"matchLabels": {"pool": "a"}},
            "limits": {"maxFailedLaunches": 2},
            "template": template,
        });
        NodeSet::new("s", from_value(spec).unwrap())
    }

    /// One launch a minute: a small letter failed in that location, and a capital joined there.
    fn launches(story: &str) -> Vec<Launch> {
        let launch = |(minute, letter): (i64, char)| Launch {
            token: minute.to_string(),
            epoch: set().launch_epoch(),
            location: letter.to_lowercase().to_string(),
            failed_at: letter.is_lowercase().then(|| at(minute)),
            joined_at: letter.is_uppercase().then(|| at(minute)),
            ..Launch::default()
        };
        (0..).zip(story.chars()).map(launch).collect()
    }

    #[test]
    fn a_launch_avoids_the_locations_that_have_just_failed() {
        for (story, preferred, minute, expected) in [
            ("", "b", 9, "b"),
            ("", "unlisted", 9, "a"),
            ("b", "b", 9, "a"),
            ("ba", "b", 9, "c"),
            ("bac", "c", 9, "b"),
            ("bA", "b", 9, "a"),
            ("bB", "b", 9, "b"),
            ("b", "b", 60, "b"),
        ] {
            let streak = launch_streak(&set(), &[], &launches(story));
            assert_eq!(
                streak.location(&set(), preferred, at(minute)),
                expected,
                "{story}"
            );
        }
    }

    #[test]
    fn a_spent_quota_is_not_blamed_on_the_template() {
        for (story, over_quota, brief, advice) in [
            ("a", true, "more quota", "exceeded a quota"),
            ("ab", true, "more quota", "Raise the quota"),
            ("ab", false, "a mended template", "Mend the NodeSet"),
        ] {
            let mut launches = launches(story);
            launches
                .iter_mut()
                .for_each(|it| it.over_quota = over_quota);
            let streak = launch_streak(&set(), &[], &launches);
            assert_eq!(streak.failed_in.is_empty(), over_quota, "{story}");
            let wait = streak.obstacle(&set(), at(0)).unwrap();
            assert!(
                wait.brief == brief && wait.message.contains(advice),
                "{wait:?}"
            );
        }
    }
}
