//! Which planned work a node is owed.
//!
//! The record is an annotation on the Node, so it outlives the operator, its repairs and the set. It
//! holds the boot on which the work was asked for, and any other boot means that the work is done.

use std::collections::BTreeMap;

use noderepair_api::{Maintenance, MaintenanceRule, Step, Time, keys};
use serde::{Deserialize, Serialize};

use crate::NodeView;

/// The value of [`keys::MAINTENANCE`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot: Option<RebootRecord>,
    /// The boot ID by condition type. It is empty once the node has been drained for it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub conditions: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RebootRecord {
    pub value: String,
    pub requested_at: Time,
    /// Empty for a node that joined later.
    #[serde(rename = "bootID")]
    pub boot_id: String,
}

impl Record {
    pub fn of(node: &NodeView) -> Self {
        let text = node.annotation(keys::MAINTENANCE);
        text.and_then(|it| serde_json::from_str(it).ok())
            .unwrap_or_default()
    }
}

/// Where a node stands with the present value of `maintenance.reboot`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reboot {
    #[default]
    NotAsked,
    Unrecorded,
    Due,
    Done,
}

/// A node's record, held against its set's `maintenance`. Rules are given by their index.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub reboot: Reboot,
    pub due: Vec<usize>,
    /// The rules that still match after their work. They ask for no more until they have cleared.
    pub outlived: Vec<usize>,
    /// The recorded condition types that match no rule now.
    pub cleared: Vec<String>,
}

impl Standing {
    pub fn of(policy: &Maintenance, node: &NodeView) -> Self {
        if !policy.asks_for_work() {
            return Self::default();
        }
        let record = Record::of(node);
        let has_booted_since =
            |boot_id: &String| !node.boot_id.is_empty() && *boot_id != node.boot_id;
        let reboot = match record.reboot.filter(|it| it.value == policy.reboot) {
            _ if policy.reboot.is_empty() => Reboot::NotAsked,
            None => Reboot::Unrecorded,
            Some(it) if it.boot_id.is_empty() => Reboot::NotAsked,
            Some(it) if has_booted_since(&it.boot_id) => Reboot::Done,
            Some(_) => Reboot::Due,
        };
        let matches = |rule: &MaintenanceRule| {
            (node.condition(&rule.type_)).is_some_and(|it| rule.statuses.contains(&it))
        };
        let (rules, recorded) = (&policy.conditions, record.conditions);
        let (outlived, due) = (0..rules.len())
            .filter(|it| matches(&rules[*it]))
            .partition(|it| {
                recorded
                    .get(&rules[*it].type_)
                    .is_some_and(has_booted_since)
            });
        let is_cleared = |type_: &String| !rules.iter().any(|it| it.type_ == *type_ && matches(it));
        Self {
            reboot,
            due,
            outlived,
            cleared: recorded.into_keys().filter(is_cleared).collect(),
        }
    }

    /// Whether there is nothing to do, to record or to report.
    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.reboot, Reboot::NotAsked | Reboot::Done)
            && self.due.is_empty()
            && self.outlived.is_empty()
            && self.cleared.is_empty()
    }

    /// Whether a repair with these steps is still called for.
    pub fn calls_for(&self, policy: &Maintenance, steps: &[Step]) -> bool {
        // A node stays drained for as long as its condition lasts.
        let lasting = self.outlived.iter().filter(|_| steps == [Step::Drain]);
        let mut rules = self
            .due
            .iter()
            .chain(lasting)
            .filter_map(|it| policy.conditions.get(*it));
        rules.any(|rule| *rule.steps == *steps)
            || (steps == [Step::Reboot] && matches!(self.reboot, Reboot::Unrecorded | Reboot::Due))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn work_is_done_on_any_later_boot_and_a_lasting_condition_asks_for_no_more() {
        let rules = json!([{"type": "RebootRequired", "statuses": ["True"]}]);
        let policy = from_value(json!({"reboot": "new", "conditions": rules})).unwrap();
        let reboot = |value: &str, boot: &str| json!({"reboot": {"value": value, "requestedAt": Time::default(), "bootID": boot}});
        let condition = |boot: &str| json!({"conditions": {"RebootRequired": boot}});
        for (record, status, expected) in [
            (json!({}), "False", "Unrecorded [] [] []"),
            (json!("not a record"), "False", "Unrecorded [] [] []"),
            (reboot("old", "earlier"), "False", "Unrecorded [] [] []"),
            (reboot("new", "this"), "False", "Due [] [] []"),
            (reboot("new", "earlier"), "False", "Done [] [] []"),
            (reboot("new", ""), "True", "NotAsked [0] [] []"),
            (condition("this"), "True", "Unrecorded [0] [] []"),
            (condition("earlier"), "True", "Unrecorded [] [0] []"),
            (
                condition("earlier"),
                "False",
                r#"Unrecorded [] [] ["RebootRequired"]"#,
            ),
        ] {
            let node = json!({
                "metadata": {"annotations": {keys::MAINTENANCE: record.to_string()}},
                "status": {"conditions": [{"type": "RebootRequired", "status": status}], "nodeInfo": {"bootID": "this"}},
            });
            let Standing {
                reboot,
                due,
                outlived,
                cleared,
            } = Standing::of(&policy, &from_value(node).unwrap());
            let told = format!("{reboot:?} {due:?} {outlived:?} {cleared:?}");
            assert_eq!(told, expected, "{record} {status}");
        }
    }
}
