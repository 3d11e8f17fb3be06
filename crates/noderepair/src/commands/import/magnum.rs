//! magnum-auto-healer's `config.yaml`.

use std::num::NonZeroU16;

use anyhow::{Context, Result, ensure};
use noderepair_api::Duration;
use serde_json::{Value, json};

use super::{Import, Role, STATUSES, Settings, condition};

/// Any of these marks a config as magnum-auto-healer's.
pub const KEYS: [&str; 2] = ["cluster-name", "healthcheck"];
const PATIENCE: Duration = Duration::minutes(5);

pub fn convert(mut config: Settings, import: &mut Import) -> Result<()> {
    let cluster = config.text("cluster-name")?.filter(|it| !it.is_empty());
    let cluster = cluster.context("cluster-name must be the Magnum cluster's UUID")?;
    let grace = config.duration("check-delay-after-add", Duration::minutes(10))?;
    let reboot_timeout = config.duration("rebuild-delay-after-reboot", PATIENCE)?;
    // Observe mode is its dry run, and is set regardless.
    config.flag("dry-run", false)?;
    if config.take("openstack").is_some() {
        import.omit("openstack", "credentials are never copied");
    }
    import.note(
        "create the Secret openstack in the operator's namespace, with the cloud's credentials.",
    );

    let mut all_checks = config.map("healthcheck")?;
    let mut interval = None;
    for (role, key) in [(Role::ControlPlane, "master"), (Role::Worker, "worker")] {
        let checks = all_checks.maps(key)?;
        if !config.flag(&format!("{key}-monitor-enabled"), true)? || checks.is_empty() {
            import.note(format!(
                "{key} nodes were not checked, so they get no NodeSet."
            ));
            continue;
        }
        let (mut conditions, mut endpoints) = (Vec::new(), Vec::new());
        for mut check in checks {
            let (type_, mut params) = (check.text("type")?, check.map("params")?);
            match type_.as_deref() {
                Some("NodeCondition") => conditions.extend(node_conditions(&mut params)?),
                Some("Endpoint") if role == Role::ControlPlane => {
                    let every = match interval {
                        Some(known) => known,
                        None => *interval
                            .insert(config.duration("monitor-interval", Duration::minutes(1))?),
                    };
                    endpoints.push(endpoint(&mut params, endpoints.len() + 1, every, import)?);
                }
                _ => {
                    let why = "magnum-auto-healer has no such check for these nodes";
                    import.omit(&check.path(""), why);
                    continue;
                }
            }
            import.dropped.extend(params.rest());
            import.dropped.extend(check.rest());
        }
        ensure!(
            conditions.len() <= 32 && endpoints.len() <= 8,
            "a NodeSet takes at most 32 conditions and 8 endpoints"
        );
        let mut health = json!({"newNodeGrace": grace});
        if conditions.is_empty() {
            import.note(format!("{key} nodes had no NodeCondition check, but a NodeSet has the default one: not Ready for 5m."));
        } else {
            health["conditions"] = conditions.into();
        }
        if !endpoints.is_empty() {
            health["endpoints"] = endpoints.into();
        }
        import.add_role(role, json!({
            "provider": {"openstack": {"secretRef": {"name": "openstack"}, "magnum": {"cluster": cluster}}},
            "health": health,
            "repair": {"rebootTimeout": reboot_timeout},
        }))?;
    }
    import.dropped.extend(all_checks.rest());
    import.dropped.extend(config.rest());
    Ok(())
}

fn node_conditions(params: &mut Settings) -> Result<Vec<Value>> {
    let patience = params.duration("unhealthy-duration", PATIENCE)?;
    let good = params.texts("ok-values", &["True"])?;
    let mut bad = params.texts("error-values", &[])?;
    if bad.is_empty() {
        bad = STATUSES.map(String::from).to_vec();
        ensure!(
            good.iter().all(|it| bad.contains(it)),
            params.must("ok-values", "list True, False or Unknown")
        );
        bad.retain(|status| !good.contains(status));
    }
    bad.sort();
    bad.dedup();
    let types = params.texts("types", &["Ready"])?;
    let rule = |type_: &String| condition(type_, &bad, patience);
    let conditions: Result<_> = types.iter().map(rule).collect();
    conditions.with_context(|| params.path(""))
}

fn endpoint(
    params: &mut Settings,
    number: usize,
    interval: Duration,
    import: &mut Import,
) -> Result<Value> {
    let scheme = params.text("protocol")?;
    let scheme = scheme.as_deref().unwrap_or("HTTPS").to_ascii_uppercase();
    ensure!(
        ["HTTP", "HTTPS"].contains(&scheme.as_str()),
        params.must("protocol", "be HTTP or HTTPS")
    );
    let port: Option<NonZeroU16> = params.parsed("port", "a port")?;
    let mut paths = params.texts("endpoints", &["/healthz"])?;
    for path in &mut paths {
        *path = format!("/{}", path.trim_start_matches('/'));
    }
    let is_plain =
        |path: &String| path.len() <= 256 && path.chars().all(|it| it.is_ascii_graphic());
    ensure!(
        paths.len() <= 8 && paths.iter().all(is_plain),
        params.must("endpoints", "list at most 8 URL paths")
    );
    let code = |text: &String| text.parse().ok().filter(|it| (200..600).contains(it));
    let codes = params.texts("ok-codes", &["200"])?;
    let codes: Option<Vec<u16>> = codes.iter().map(code).collect();
    let codes = codes
        .filter(|codes| codes.len() <= 16)
        .with_context(|| params.must("ok-codes", "list at most 16 codes from 200 to 599"))?;
    let allowed = interval.clamp(Duration::seconds(1), Duration::minutes(10));
    if allowed != interval {
        import.note(format!(
            "monitor-interval became {allowed}: probes run every 1s to 10m."
        ));
    }
    let mut endpoint = json!({
        "name": format!("endpoint-{number}"),
        "scheme": scheme,
        "port": port.map_or(6443, u16::from),
        "paths": paths,
        "codes": codes,
        "interval": allowed,
        "for": params.duration("unhealthy-duration", PATIENCE)?,
    });
    match (scheme.as_str(), params.flag("require-token", false)?) {
        ("HTTPS", true) => {
            endpoint["tls"] = json!({"secretRef": {"name": "probe"}, "sendToken": true});
            import.note("create the Secret probe in the operator's namespace, with the keys probe-token and probe-ca.crt.");
        }
        // magnum-auto-healer verifies no certificate.
        ("HTTPS", false) => endpoint["tls"] = json!({"insecureSkipVerify": true}),
        (_, true) => import.omit(
            &params.path("require-token"),
            "a token is never sent over HTTP",
        ),
        (_, false) => {}
    }
    Ok(endpoint)
}
