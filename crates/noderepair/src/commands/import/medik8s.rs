//! A medik8s NodeHealthCheck.

use anyhow::{Context, Result, bail, ensure};
use noderepair_api::{Amount, Duration, keys};
use serde_json::{Value, json};

use super::{Import, Settings, condition};

const EXCLUDED: &str = "remediation.medik8s.io/exclude-from-remediation";

pub fn convert(check: &Value, import: &mut Import) -> Result<()> {
    let (name, given) = (check["metadata"]["name"].as_str(), &check["spec"]);
    let name = name.context("a NodeHealthCheck has no metadata.name")?;
    ensure!(given.is_object(), "NodeHealthCheck {name} has no spec");
    let mut given = Settings::new(&format!("{name}: spec"), given.clone())?;
    let mut spec = json!({
        "selector": selector(given.map("selector")?)?,
        "health": {"conditions": conditions(&mut given, import)?},
    });
    match max_unhealthy(&mut given, import)? {
        Some(Amount::Count(0) | Amount::Percent(0)) => {
            spec["paused"] = json!(true);
            import.note(format!(
                "{name} allowed no remediation at all, so its NodeSet is paused."
            ));
        }
        Some(limit) => {
            spec["limits"]["maxUnhealthy"] = json!(limit);
            if matches!(limit, Amount::Percent(_)) {
                import.note("limits.maxUnhealthy is rounded up, and so may allow one more unhealthy node than before.");
            }
        }
        None => {}
    }
    if !given.texts("pauseRequests", &[])?.is_empty() {
        spec["paused"] = json!(true);
    }
    for (key, section, field) in [
        ("healthyDelay", "health", "stableFor"),
        ("stormCooldownDuration", "limits", "cooldown"),
    ] {
        // A negative healthyDelay waits for a person, which no duration does.
        match given.text(key)?.map(|text| text.parse::<Duration>()) {
            Some(Ok(duration)) => spec[section][field] = json!(duration),
            Some(Err(why)) => import.omit(&given.path(key), &why.to_string()),
            None => {}
        }
    }
    for key in ["remediationTemplate", "escalatingRemediations"] {
        if given.take(key).is_some() {
            import.omit(&given.path(key), "give the set a provider and repair.steps");
        }
    }
    import.dropped.extend(given.rest());
    import.add(name, spec)
}

/// Leaves out the nodes that opted out of remediation.
fn selector(mut given: Settings) -> Result<Value> {
    let mut selector = json!({});
    let labels = given.take("matchLabels").filter(|it| *it != json!({}));
    let mut expressions = match given.take("matchExpressions") {
        Some(list) => {
            serde_json::from_value(list).with_context(|| given.path("matchExpressions"))?
        }
        None => Vec::new(),
    };
    if let Some(mut labels) = labels {
        // Kubernetes reads a label that is given no value as an empty one.
        let values = labels
            .as_object_mut()
            .into_iter()
            .flat_map(|it| it.values_mut());
        values
            .filter(|it| it.is_null())
            .for_each(|it| *it = json!(""));
        selector["matchLabels"] = labels;
    } else if expressions.is_empty() {
        expressions.push(json!({"key": keys::HOSTNAME, "operator": "Exists"}));
    }
    expressions.push(json!({"key": EXCLUDED, "operator": "NotIn", "values": ["true"]}));
    selector["matchExpressions"] = expressions.into();
    // Dropping a misspelt key would widen the set.
    let unknown = given.rest();
    ensure!(
        unknown.is_empty(),
        "{} is no part of a label selector",
        unknown.join(", ")
    );
    Ok(selector)
}

fn conditions(given: &mut Settings, import: &mut Import) -> Result<Vec<Value>> {
    let mut rules: Vec<(String, Duration, Vec<String>)> = Vec::new();
    for mut entry in given.maps("unhealthyConditions")? {
        let (type_, status) = (entry.text("type")?, entry.text("status")?);
        let patience = entry.parsed("duration", "a duration such as 300s")?;
        let (Some(type_), Some(status), Some(patience)) = (type_, status, patience) else {
            bail!("{} needs type, status and duration", entry.path(""));
        };
        match rules
            .iter_mut()
            .find(|rule| rule.0 == type_ && rule.1 == patience)
        {
            Some((_, _, statuses)) if statuses.contains(&status) => {}
            Some((_, _, statuses)) => statuses.push(status),
            None => rules.push((type_, patience, vec![status])),
        }
        import.dropped.extend(entry.rest());
    }
    if rules.is_empty() {
        let not_ready = vec!["False".into(), "Unknown".into()];
        rules.push(("Ready".into(), Duration::minutes(5), not_ready));
    }
    ensure!(rules.len() <= 32, "a NodeSet takes at most 32 conditions");
    rules
        .iter()
        .map(|(type_, patience, statuses)| condition(type_, statuses, *patience))
        .collect()
}

fn max_unhealthy(given: &mut Settings, import: &mut Import) -> Result<Option<Amount>> {
    let mut amount = |key: &str| -> Result<Option<Amount>> {
        let Some(text) = given.text(key)? else {
            return Ok(None);
        };
        let value = text.parse::<u16>().map_or(json!(text), Value::from);
        let amount = serde_json::from_value(value).ok().map(Some);
        let path = given.path(key);
        amount.with_context(|| format!("{path} must be a count or a percentage, not {text:?}"))
    };
    Ok(match (amount("minHealthy")?, amount("maxUnhealthy")?) {
        (Some(_), Some(_)) => bail!("{} excludes maxUnhealthy", given.path("minHealthy")),
        (None, limit @ Some(_)) => limit,
        (None, None) => Some(Amount::Percent(49)),
        (Some(Amount::Percent(healthy)), None) => Some(Amount::Percent(100 - healthy)),
        (Some(Amount::Count(_)), None) => {
            let why = "set limits.maxUnhealthy to the set's size less that count";
            import.omit(&format!("{} as a count", given.path("minHealthy")), why);
            None
        }
    })
}
