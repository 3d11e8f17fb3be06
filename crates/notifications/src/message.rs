//! What is said, and when. No I/O and no clock.

use itertools::Itertools;
use noderepair_api::conditions::{self, STALLED, shorten};
use noderepair_api::{NodeRepair, Phase, Reason, Trigger};
use serde::Serialize;

/// How many messages a folded one quotes.
const QUOTED: usize = 10;

/// From least to most pressing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Event {
    #[default]
    Started,
    Ended,
    NeedsPerson,
}

/// The body of one request. A field that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Message {
    /// Escaped for Slack.
    pub text: String,
    /// Turns Slack's formatting off.
    mrkdwn: bool,
    pub event: Event,
    pub node: String,
    pub repair: String,
    pub set: String,
    pub step: String,
    pub phase: String,
    pub reason: String,
}

/// Slack reads only these three as markup. Mattermost also reads a plain mention, and
/// Markdown's links and images.
fn escape(text: &str) -> String {
    let text = shorten(text, 2000).replace('&', "&amp;");
    text.replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('@', "@\u{200b}")
        .replace("](", "]\u{200b}(")
}

pub fn of_repair(before: &NodeRepair, after: &NodeRepair) -> Vec<Message> {
    let (was, is, node, name) = (
        before.state(),
        after.state(),
        after.node_name(),
        after.name(),
    );
    let Some(summary) = is.summary() else {
        return Vec::new();
    };
    // A restored repair only takes up what its original has told of.
    if after.spec.dry_run || before.restored_from().is_some() || was.phase.is_final() {
        return Vec::new();
    }
    let cause = match (
        after.cause(),
        after.spec.reason.as_str(),
        after.spec.trigger,
    ) {
        (Some(cause), ..) => cause,
        (_, "", Trigger::External) => "an outside checker asked for it",
        (_, "", _) => "a person asked for it",
        (_, reason, _) => reason,
    };
    let message = |event, text: String| Message {
        text: escape(&format!(
            "{text} Cause: {}. (NodeRepair {name})",
            cause.trim_end_matches('.')
        )),
        event,
        node: node.into(),
        repair: name.into(),
        set: after.set_name().into(),
        step: is.step.map(|it| it.to_string()).unwrap_or_default(),
        phase: format!("{:?}", is.phase),
        reason: summary.reason.clone(),
        ..Message::default()
    };
    let (said, mut messages) = (&summary.message, Vec::new());
    if is.started() && !was.started() {
        let skipped = is.attempts.len().saturating_sub(1);
        let steps = is
            .steps
            .iter()
            .skip(skipped)
            .join(", and if that does not help, ");
        messages.push(message(
            Event::Started,
            format!("A repair of node {node} has started: {steps}."),
        ));
    }
    let (stalled, stalls) = (
        conditions::find(&was.conditions, STALLED),
        conditions::find(&is.conditions, STALLED),
    );
    if stalls.is_some_and(|is| stalled.is_none_or(|was| was.reason != is.reason)) {
        let stops = if is.phase == Phase::Failed && after.is_maintenance() {
            " Its set's planned work has stopped."
        } else {
            ""
        };
        messages.push(message(
            Event::NeedsPerson,
            format!("Node {node} needs a person. {said}{stops}"),
        ));
    }
    // Nobody has heard of one that neither started nor stalled.
    if is.phase.is_final() && (is.started() || stalled.is_some()) {
        let phase = format!("{:?}", is.phase).to_lowercase();
        let has = if is.phase == Phase::Cancelled {
            "was"
        } else {
            "has"
        };
        messages.push(message(
            Event::Ended,
            format!("The repair of node {node} {has} {phase}. {said}"),
        ));
    }
    messages
}

pub fn of_breaker(set: &str, reason: Reason, why: &str) -> Message {
    Message {
        text: escape(&format!(
            "The breaker of NodeSet {set} has opened, so its repairs have stopped. {why}"
        )),
        event: Event::NeedsPerson,
        set: set.into(),
        reason: reason.to_string(),
        ..Message::default()
    }
}

/// One message in the place of many, the most pressing first. It keeps the fields that they share.
pub fn fold(mut messages: Vec<Message>, dropped: usize) -> Message {
    messages.sort_by_key(|it| std::cmp::Reverse(it.event));
    let count = |event| messages.iter().filter(|it| it.event == event).count();
    let mut lines = vec![format!(
        "{} messages in one: {} need a person, {} ended, {} started.",
        messages.len() + dropped,
        count(Event::NeedsPerson),
        count(Event::Ended),
        count(Event::Started)
    )];
    lines.extend(messages.iter().take(QUOTED).map(|it| it.text.clone()));
    if messages.len() > QUOTED {
        let nodes = messages[QUOTED..]
            .iter()
            .map(|it| &it.node)
            .filter(|it| !it.is_empty());
        let nodes = escape(&nodes.unique().join(", "));
        lines.push(format!(
            "The rest are about {nodes}. Run: noderepair status"
        ));
    }
    let shared = |field: fn(&Message) -> &String| {
        messages
            .iter()
            .map(field)
            .all_equal_value()
            .cloned()
            .unwrap_or_default()
    };
    Message {
        text: lines.join("\n"),
        mrkdwn: false,
        event: messages.first().map(|it| it.event).unwrap_or_default(),
        node: shared(|it| &it.node),
        repair: shared(|it| &it.repair),
        set: shared(|it| &it.set),
        step: shared(|it| &it.step),
        phase: shared(|it| &it.phase),
        reason: shared(|it| &it.reason),
    }
}

#[cfg(test)]
mod tests {
    use noderepair_api::Time;
    use serde_json::{Value, from_value, json};

    use super::Event::*;
    use super::*;

    fn repair(phase: &str, stall: Option<&str>) -> NodeRepair {
        let spec = json!({"reason": "<!channel> & <http://a|b>\n@here [a](b)"});
        let mut repair = NodeRepair::new("n", from_value(spec).unwrap());
        let condition = |type_| json!({"type": type_, "status": "True", "reason": stall.unwrap_or("Any"), "message": "<@U1>", "lastTransitionTime": Time::default()});
        let conditions: Vec<Value> = stall
            .map(|_| STALLED)
            .into_iter()
            .chain([conditions::SUCCEEDED])
            .map(condition)
            .collect();
        let has_started = !["Pending", "Cancelled"].contains(&phase);
        let attempts = Vec::from_iter(
            has_started.then(|| json!({"step": "Reboot", "startedAt": Time::default()})),
        );
        repair.status = from_value(json!({"phase": phase, "steps": ["Reboot"], "attempts": attempts, "conditions": conditions})).unwrap();
        repair
    }

    #[test]
    fn only_a_start_a_new_stall_and_an_end_are_told_and_all_as_text() {
        let (pending, draining) = (repair("Pending", None), repair("Draining", None));
        let (unapproved, failed) = (
            repair("Pending", Some("AwaitingApproval")),
            repair("Failed", Some("StepsExhausted")),
        );
        let cases: [(_, _, &[Event]); 9] = [
            (&pending, &draining, &[Started]),
            (&draining, &repair("Rebooting", None), &[]),
            (&pending, &unapproved, &[NeedsPerson]),
            (&unapproved, &unapproved, &[]),
            (&draining, &repair("Succeeded", None), &[Ended]),
            (&draining, &failed, &[NeedsPerson, Ended]),
            (&failed, &failed, &[]),
            (&pending, &repair("Cancelled", None), &[]),
            (&unapproved, &repair("Cancelled", None), &[Ended]),
        ];
        for (before, after, expected) in cases {
            let messages = of_repair(before, after);
            assert_eq!(
                Vec::from_iter(messages.iter().map(|it| it.event)),
                expected,
                "{messages:?}"
            );
            for Message { text, .. } in messages {
                assert!(
                    !text.contains(['<', '>', '\n'])
                        && !text.contains("@here")
                        && !text.contains("]("),
                    "{text}"
                );
                assert!(
                    text.contains("ode n ") && text.contains("&lt;!channel&gt; &amp;"),
                    "{text}"
                );
            }
        }
    }
}
