//! Settings that are valid, but unlikely to do what their author meant.

use std::collections::BTreeSet;

use noderepair_api::{Amount, Duration, NodeSetSpec, Status};
use noderepair_fleet::NodeView;

use super::{Report, Snapshot};

/// No machine boots or stops, and no node fails twice, in less.
const LEAST: Duration = Duration::seconds(30);

pub fn check(snapshot: &Snapshot, report: &mut Report) {
    for (name, set) in snapshot.fleet.sets() {
        let nodes: Vec<_> = set.nodes().map(|node| &**node).collect();
        for warning in warnings(&set.object.spec, &nodes) {
            report.warn(format!("NodeSet {name}: {warning}."));
        }
    }
    report.otherwise("No condition, timer or limit looks like a mistake.");
}

fn warnings(spec: &NodeSetSpec, nodes: &[&NodeView]) -> Vec<String> {
    [conditions(spec, nodes), timers(spec), limits(spec)].concat()
}

fn conditions(spec: &NodeSetSpec, nodes: &[&NodeView]) -> Vec<String> {
    let rules = &spec.health.conditions;
    let mut warnings = Vec::new();
    let mut ready = rules
        .iter()
        .filter(|rule| rule.type_ == "Ready" && rule.reasons.is_empty());
    if !ready.any(|rule| rule.statuses.contains(&Status::Unknown)) {
        warnings.push("health.conditions does not list Ready as Unknown, so a node that dies is not repaired. A list replaces the default, and does not add to it".into());
    }
    let planned = spec.maintenance.conditions.iter().map(|rule| &rule.type_);
    let types: BTreeSet<_> = rules
        .iter()
        .map(|rule| &rule.type_)
        .chain(planned)
        .collect();
    for type_ in types {
        if !nodes.is_empty() && nodes.iter().all(|node| node.condition(type_).is_none()) {
            warnings.push(format!(
                "none of its nodes reports the condition {type_}. Check the spelling, and that whatever sets it is running"
            ));
        }
    }
    warnings
}

fn timers(spec: &NodeSetSpec) -> Vec<String> {
    let (health, repair) = (&spec.health, &spec.repair);
    let openstack = spec.provider.as_ref().and_then(|it| it.openstack.as_ref());
    let needs_time = [
        (
            "repair.rebootTimeout",
            Some(repair.reboot_timeout),
            "for a node to reboot",
        ),
        (
            "repair.joinTimeout",
            Some(repair.join_timeout),
            "for a new machine to join",
        ),
        (
            "repair.assumePoweredOffAfter",
            repair.assume_powered_off_after,
            "to tell a dead machine from a slow network",
        ),
        (
            "provider.openstack.forceDeleteAfter",
            openstack.and_then(|it| it.force_delete_after),
            "for a server to stop",
        ),
        (
            "health.flapping.within",
            health.flapping.as_ref().map(|it| it.within),
            "for a node to fail several times",
        ),
    ];
    let too_short = needs_time
        .into_iter()
        .filter_map(|(field, timer, purpose)| {
            let timer = timer.filter(|it| *it < LEAST)?;
            Some(format!("{field} is {timer}, which is too short {purpose}"))
        });
    // These may well be 0s, but a few milliseconds are a slip for minutes.
    let others = [
        ("health.newNodeGrace", health.new_node_grace),
        ("health.stableFor", health.stable_for),
        ("repair.relapseWindow", repair.relapse_window),
        ("repair.drain.timeout", repair.drain.timeout),
        ("repair.drain.volumeTimeout", repair.drain.volume_timeout),
        ("limits.cooldown", spec.limits.cooldown),
    ];
    let slips = (others
        .into_iter()
        .map(|(field, timer)| (field.to_owned(), timer)))
    .chain(
        health
            .conditions
            .iter()
            .map(|it| (format!("health.conditions[{}].for", it.type_), it.for_)),
    )
    .chain(
        health
            .endpoints
            .iter()
            .map(|it| (format!("health.endpoints[{}].for", it.name), it.for_)),
    )
    .filter(|(_, timer)| Duration::seconds(0) < *timer && *timer < Duration::seconds(1))
    .map(|(field, timer)| {
        format!("{field} is {timer}, which is less than a second. Minutes are written m")
    });
    too_short.chain(slips).collect()
}

fn limits(spec: &NodeSetSpec) -> Vec<String> {
    let limits = &spec.limits;
    [
        ("limits.maxUnhealthy", limits.max_unhealthy),
        ("limits.maxConcurrent.live", limits.max_concurrent.live),
        (
            "limits.maxConcurrent.unreachable",
            limits.max_concurrent.unreachable,
        ),
        ("rollout.maxSurge", spec.rollout.max_surge),
    ]
    .into_iter()
    .filter(|(_, limit)| matches!(limit, Amount::Count(0) | Amount::Percent(0)))
    .map(|(field, limit)| {
        format!("{field} is {limit}, which acts as 1. To stop all repairs, set spec.paused")
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::commands::fixtures::set_spec;

    #[test]
    fn each_likely_mistake_gets_one_warning() {
        let node = NodeView {
            conditions: vec![("DiskPressure".into(), Status::False)],
            ..NodeView::default()
        };
        let rule = |type_: &str, status: &str| json!({"type": type_, "statuses": [status]});
        let ready = |time: &str| json!({"type": "Ready", "statuses": ["Unknown"], "for": time});
        let rules = |rules: Value| json!({"health": {"conditions": rules}});
        for (spec, expected) in [
            (json!({}), None),
            (
                rules(json!([ready("0s"), rule("DiskPressure", "True")])),
                None,
            ),
            (
                json!({"repair": {"drain": {"timeout": "0s"}}, "limits": {"minReady": 0}}),
                None,
            ),
            (
                rules(json!([rule("DiskPressure", "True")])),
                Some("does not list Ready"),
            ),
            (
                rules(json!([rule("Ready", "False")])),
                Some("does not list Ready"),
            ),
            (
                rules(json!([ready("5m"), rule("KernelDeadlok", "True")])),
                Some("KernelDeadlok"),
            ),
            (
                rules(json!([ready("5ms")])),
                Some("conditions[Ready].for is 5ms"),
            ),
            (
                json!({"repair": {"rebootTimeout": "5ms"}}),
                Some("rebootTimeout is 5ms"),
            ),
            (
                json!({"repair": {"joinTimeout": "10s"}}),
                Some("joinTimeout is 10s"),
            ),
            (
                json!({"repair": {"assumePoweredOffAfter": "0s"}}),
                Some("PoweredOffAfter is 0s"),
            ),
            (
                json!({"repair": {"drain": {"timeout": "30ms"}}}),
                Some("drain.timeout is 30ms"),
            ),
            (
                json!({"limits": {"maxUnhealthy": "0%"}}),
                Some("0%, which acts as 1"),
            ),
            (
                json!({"limits": {"maxConcurrent": {"live": 0}}}),
                Some("live is 0"),
            ),
            (json!({"rollout": {"maxSurge": 0}}), Some("maxSurge is 0")),
        ] {
            let found = warnings(&set_spec(spec.clone()), &[&node]);
            assert_eq!(found.len(), expected.iter().len(), "{spec}: {found:?}");
            assert!(expected.is_none_or(|it| found[0].contains(it)), "{found:?}");
        }
    }
}
