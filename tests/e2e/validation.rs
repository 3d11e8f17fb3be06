//! What the API server and kubectl make of the two kinds, with no operator running.

use anyhow::Result;
use noderepair_sandbox::Sandbox;
use serde_json::{Value, json};

use crate::detection::assert_mentions;
use crate::support::{manual, merge, workers};

/// Each bad object, and the field that its refusal must name. NodeRepair `old` already exists.
fn bad_objects() -> Vec<(Value, &'static str)> {
    let rule = |changes: Value| {
        let mut rule = json!({"type": "Ready", "statuses": ["False"]});
        merge(&mut rule, changes);
        json!({"health": {"conditions": [rule]}})
    };
    let steps = |steps: &[&str]| json!({"repair": {"steps": steps}});
    let window = |changes: Value| {
        let mut window = json!({"start": "22:00", "duration": "1h"});
        merge(&mut window, changes);
        json!({"maintenance": {"windows": [window]}})
    };
    let hook = json!({"name": "a", "at": "BeforeDrain", "cronJob": "a"});
    let sets = [
        (window(json!({"days": ["Saturday"]})), "windows[0].days"),
        (window(json!({"days": []})), "windows[0].days"),
        (window(json!({"start": "24:00"})), "windows[0].start"),
        (window(json!({"start": "10pm"})), "windows[0].start"),
        (window(json!({"duration": "0s"})), "duration must be from"),
        (
            json!({"maintenance": {"conditions": [{"type": "Ready", "statuses": ["True"]}]}}),
            "Ready belongs in",
        ),
        (
            json!({"maintenance": {"conditions": [{"type": "A", "statuses": ["True"], "steps": ["Drain", "Reboot"]}]}}),
            "only step",
        ),
        (json!({"hooks": [hook, hook]}), "must not repeat"),
        (
            json!({"repair": {"approval": ["Delete"]}}),
            "repair.approval",
        ),
        (json!({"selector": null}), "spec.selector"),
        (json!({"selector": {"matchLabels": null}}), "spec.selector"),
        (
            json!({"selector": {"matchLabels": {"pool": null}}}),
            "spec.selector",
        ),
        // These would become terms of their own in a query.
        (
            json!({"selector": {"matchLabels": {"a": "b,c"}}}),
            "spec.selector",
        ),
        (
            json!({"selector": {"matchLabels": {"a,b": "c"}}}),
            "spec.selector",
        ),
        (
            json!({"selector": {"matchExpressions": [{"key": "a", "operator": "In", "values": ["b),c"]}]}}),
            "spec.selector",
        ),
        (
            json!({"health": {"conditions": []}}),
            "spec.health.conditions",
        ),
        (rule(json!({"statuses": []})), "conditions[0].statuses"),
        (rule(json!({"statuses": ["True"]})), "statuses"),
        (rule(json!({"for": "soon"})), "conditions[0].for"),
        (rule(json!({"for": "-5m"})), "conditions[0].for"),
        (
            rule(json!({"steps": ["Drain", "Drain"]})),
            "conditions[0].steps",
        ),
        (
            json!({"health": {"stableFor": "5"}}),
            "spec.health.stableFor",
        ),
        (
            json!({"health": {"newNodeGrace": "1d"}}),
            "spec.health.newNodeGrace",
        ),
        (
            json!({"repair": {"rebootTimeout": ""}}),
            "spec.repair.rebootTimeout",
        ),
        (
            json!({"limits": {"cooldown": "-1s"}}),
            "spec.limits.cooldown",
        ),
        (
            json!({"limits": {"maxUnhealthy": "101%"}}),
            "spec.limits.maxUnhealthy",
        ),
        (
            json!({"limits": {"maxUnhealthy": -1}}),
            "spec.limits.maxUnhealthy",
        ),
        (
            json!({"limits": {"maxConcurrent": {"live": "200%"}}}),
            "maxConcurrent.live",
        ),
        (json!({"provider": {"hetzner": null}}), "spec.provider"),
        (
            json!({"provider": {"openstack": {"secretRef": {"name": "nova"}}}}),
            "spec.provider",
        ),
        (json!({"mode": "Eager"}), "spec.mode"),
        (
            json!({"cleanup": {"keepFailedFor": "1h"}, "template": null, "provider": {"hetzner": null, "openstack": {"secretRef": {"name": "a"}, "heat": {"stack": "a"}}}}),
            "keepFailedFor does not work",
        ),
        (steps(&[]), "spec.repair.steps"),
        (steps(&["Kick"]), "spec.repair.steps"),
        (steps(&["Reboot", "Reboot"]), "spec.repair.steps"),
        (steps(&["Replace", "Reboot"]), "spec.repair.steps"),
    ];
    let repairs = [
        ("new", json!({"steps": ["Kick"]}), "spec.steps"),
        ("new", json!({"steps": ["Drain", "Drain"]}), "spec.steps"),
        (
            "new",
            json!({"drain": {"timeout": "-1m"}}),
            "spec.drain.timeout",
        ),
        ("new", json!({"nodeName": "Not a name"}), "spec.nodeName"),
        ("old", json!({"nodeName": "other"}), "spec.nodeName"),
        ("old", json!({"nodeUID": "other"}), "spec.nodeUID"),
        ("old", json!({"trigger": "Health"}), "spec.trigger"),
        ("old", json!({"dryRun": true}), "spec.dryRun"),
        ("old", json!({"steps": ["Remove"]}), "spec.steps"),
        ("old", json!({"steps": null}), "spec.steps"),
    ];
    let sets = sets.map(|(changes, field)| (workers(changes), field));
    let repairs = repairs.map(|(name, changes, field)| (drain(name, changes), field));
    sets.into_iter().chain(repairs).collect()
}

fn drain(name: &str, changes: Value) -> Value {
    let mut spec = json!({"steps": ["Drain"]});
    merge(&mut spec, changes);
    manual(name, spec)
}

#[tokio::test]
async fn bad_specs_are_refused_by_field_and_kubectl_explains_the_kinds() -> Result<()> {
    Sandbox::builder()
        .without_operator()
        .run(async |sb| {
            sb.apply(drain("old", json!({}))).await?;
            let mut missed = Vec::new();
            for (object, field) in bad_objects() {
                match sb.apply(&object).await {
                    Err(refusal) if format!("{refusal:#}").contains(field) => {}
                    outcome => missed.push(format!("{field} in {object}: {outcome:?}")),
                }
            }
            assert!(missed.is_empty(), "{}", missed.join("\n"));
            sb.apply(drain(
                "old",
                json!({"assumePoweredOff": true, "cleanup": {"localVolumes": "Discard"}}),
            ))
            .await?;
            sb.apply(workers(
                json!({"limits": {"maxUnhealthy": "100%", "cooldown": "1h30m"}}),
            ))
            .await?;

            for (short_name, columns) in [
                (
                    "nset",
                    "NAME MODE DESIRED READY UNHEALTHY REPAIRING STATE AGE workers Active",
                ),
                ("nrep", "NAME NODE SET STEP PHASE WAITING FOR AGE old"),
            ] {
                let table = sb.kubectl(&["get", short_name]).await?;
                assert_mentions(
                    table.split_whitespace().collect::<Vec<_>>().join(" "),
                    &[columns],
                );
            }
            for (path, words) in [
                ("nodeset.spec.limits", ["maxUnhealthy", "breaker"]),
                ("noderepair.spec", ["assumePoweredOff", "States that"]),
            ] {
                let explanation = sb.kubectl(&["explain", path]).await?;
                assert_mentions(&explanation, &words);
                assert!(!explanation.contains("<no description>"), "{explanation}");
            }
            Ok(())
        })
        .await
}
