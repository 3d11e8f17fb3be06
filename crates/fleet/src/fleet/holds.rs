//! Whether a node is to be left alone, and for how long.

use std::collections::BTreeSet;

use noderepair_api::{Duration, Time, keys};

use super::Fleet;
use crate::node::REBOOTED_BY_KURED;
use crate::{NodeView, SetState};

/// How long another tool's mark keeps an unreachable node from its repair. No reboot or removal
/// takes this long, and a tool that ran on the node has died with it.
const ABANDONED_AFTER: Duration = Duration::minutes(60);

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    /// Follows "the node is".
    pub why: String,
    /// When it lapses, if it does by itself.
    pub until: Option<Time>,
}

/// One node's share of the lock that kured keeps on its DaemonSet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KuredLock {
    pub node: String,
    pub created: Option<Time>,
    pub expires: Option<Time>,
}

impl Fleet {
    /// Returns the nodes whose lock has come, changed or gone.
    pub fn set_kured_locks(&mut self, locks: Vec<KuredLock>, now: Time) -> Vec<String> {
        let before = std::mem::replace(&mut self.kured, locks);
        let released = before.iter().filter(|it| !self.kured.contains(it));
        // kured may just have restarted the node, which gets its whole time to come back.
        for lock in released.clone() {
            (self.sets.values_mut()).for_each(|set| set.restart_timers_of(&lock.node, now));
        }
        let taken = self.kured.iter().filter(|it| !before.contains(it));
        released.chain(taken).map(|it| it.node.clone()).collect()
    }

    /// Goes by kured's lock as it was last seen.
    pub fn hold(&self, node: &NodeView, now: Time) -> Option<Hold> {
        self.hold_under(&self.kured, node, now)
    }

    /// A person's hold never lapses.
    pub fn hold_under(&self, locks: &[KuredLock], node: &NodeView, now: Time) -> Option<Hold> {
        if node.annotation(keys::HOLD).is_some() {
            return node.hold().map(|why| Hold { why, until: None });
        }
        let abandoned_at = |since: Option<Time>| {
            let since = since.filter(|it| *it <= now);
            let since = since.or(self.ready_changed_at(node)).unwrap_or(now);
            node.is_unreachable().then(|| since + ABANDONED_AFTER)
        };
        let marks = node.marks().map(|(why, since)| Hold {
            why,
            until: abandoned_at(since),
        });
        let locks = locks.iter().filter(|it| it.node == node.name);
        let locks = locks.map(|lock| Hold {
            why: REBOOTED_BY_KURED.into(),
            until: (lock.expires.into_iter().chain(abandoned_at(lock.created))).min(),
        });
        (marks.chain(locks)).find(|hold| hold.until.is_none_or(|until| now < until))
    }

    /// The set's members that are left alone, by name.
    pub fn held<'a>(
        &'a self,
        set: &'a SetState,
        now: Time,
    ) -> impl Iterator<Item = (&'a str, Hold)> {
        let locked = self.kured.iter().map(|it| it.node.as_str());
        let names: BTreeSet<_> = set.marked().chain(locked).collect();
        (names.into_iter()).filter_map(move |name| Some((name, self.hold(set.node(name)?, now)?)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn at(minutes: i64) -> Time {
        Time::default() + Duration::minutes(10_000 + minutes)
    }

    /// Until which minute the node is held at minute 10, having had this readiness since minute 0.
    fn held_until(ready: &str, mut node: Value, locks: Vec<KuredLock>) -> Option<Option<i64>> {
        node["metadata"]["name"] = json!("n");
        node["status"] = json!({"conditions": [{"type": "Ready", "status": ready}]});
        let (mut fleet, node) = (Fleet::default(), from_value::<NodeView>(node).unwrap());
        fleet.update_node(node.clone(), at(0));
        fleet.set_kured_locks(locks, at(0));
        let hold = fleet.hold(&node, at(10))?;
        Some(hold.until.map(|it| (it - at(0)).num_minutes()))
    }

    #[test]
    fn another_tools_mark_holds_an_unreachable_node_for_an_hour() {
        let annotated =
            |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
        let kured = |since| annotated(keys::KURED_REBOOTING, json!(at(since)));
        let tainted = |taint| json!({"spec": {"taints": [taint]}});
        let autoscaler = |since: i64| {
            let value = at(since).timestamp().to_string();
            tainted(json!({"key": "ToBeDeletedByClusterAutoscaler", "value": value}))
        };
        for (ready, node, expected) in [
            ("Unknown", kured(-4320), None),
            ("Unknown", kured(-5), Some(Some(55))),
            ("Unknown", kured(9000), Some(Some(60))),
            ("False", kured(-4320), Some(None)),
            ("Unknown", autoscaler(-4320), None),
            ("Unknown", autoscaler(5), Some(Some(65))),
            (
                "Unknown",
                tainted(json!({"key": "karpenter.sh/disrupted"})),
                Some(Some(60)),
            ),
            (
                "Unknown",
                annotated(keys::HOLD, json!(at(-4320))),
                Some(None),
            ),
        ] {
            assert_eq!(
                held_until(ready, node.clone(), Vec::new()),
                expected,
                "{ready} {node}"
            );
        }
    }

    #[test]
    fn only_kureds_mark_does_not_explain_a_deleted_node() {
        for (mut node, expected) in [
            (
                json!({"metadata": {"annotations": {keys::KURED_REBOOTING: ""}}}),
                false,
            ),
            (json!({"metadata": {"annotations": {keys::HOLD: ""}}}), true),
            (
                json!({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler"}]}}),
                true,
            ),
        ] {
            node["metadata"]["name"] = json!("n");
            let view: NodeView = from_value(node.clone()).unwrap();
            assert_eq!(
                Fleet::default().is_expected_to_go(&view),
                expected,
                "{node}"
            );
        }
    }

    #[test]
    fn kureds_lock_holds_until_its_ttl() {
        for (ready, created, expires, expected) in [
            ("True", -4320, None, Some(None)),
            ("True", 0, Some(30), Some(Some(30))),
            ("True", 0, Some(5), None),
            ("Unknown", 0, Some(600), Some(Some(60))),
            ("Unknown", -4320, None, None),
        ] {
            let lock = KuredLock {
                node: "n".into(),
                created: Some(at(created)),
                expires: expires.map(at),
            };
            assert_eq!(
                held_until(ready, json!({}), vec![lock]),
                expected,
                "{ready} {created}"
            );
        }
    }
}
