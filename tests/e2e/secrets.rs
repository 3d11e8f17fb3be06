//! Credentials stay out of everything that the operator tells, even while calls fail.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use noderepair_sandbox::{Fault, Sandbox};
use serde_json::{Value, json};

use crate::control_plane::servers;
use crate::support::{apply_ready, gives_reason, in_phase, manual, says, workers};

const CANARY: &str = "canary-7f3a9c1e";
/// Names modules too, which a filter prefers to their crates.
const EVERYTHING: &str = "trace,kube_client::client=trace,h2::codec=trace,rustls::client=trace";

/// Looks for each secret as it is, and as a Secret's `data` spells it.
async fn shows_none_of(sb: &Sandbox, mut told: Vec<String>, secrets: &[&str]) -> Result<()> {
    let operator = sb.operator()?;
    let log = operator.log();
    for quiet in ["kube_client::", "h2::codec", "rustls::"] {
        ensure!(!log.contains(quiet), "{quiet} writes to the log");
    }
    told.extend([log, operator.http_get("/metrics").await?.1]);
    let objects = ["get", "events,noderepairs,nodes", "-A", "-o", "json"];
    told.push(sb.kubectl(&objects).await?);
    told.extend(
        sb.list("nodesets")
            .await?
            .iter()
            .map(|it| it["status"].to_string()),
    );
    for line in told.iter().flat_map(|text| text.lines()) {
        for secret in secrets {
            let shows = line.contains(secret) || line.contains(&BASE64_STANDARD.encode(secret));
            ensure!(!shows, "{secret} shows in {line}");
        }
    }
    Ok(())
}

fn decoded(data: &Value) -> Result<String> {
    let bytes = BASE64_STANDARD.decode(data.as_str().context("no such key")?)?;
    Ok(String::from_utf8(bytes)?)
}

#[tokio::test]
async fn no_credential_shows_in_a_log_an_event_a_status_or_a_metric() -> Result<()> {
    Sandbox::builder()
        .workers(2)
        .run(async |sb| {
            sb.operator()?.restart_logging(EVERYTHING).await?;
            let commands = json!([format!("login --password {CANARY}")]);
            apply_ready(
                sb,
                workers(
                    json!({"template": {"bootstrap": {"kubeadm": {"preJoinCommands": commands}}}}),
                ),
            )
            .await?;

            // A cloud that quotes the token back, and one that answers with noise.
            let token = sb.cloud().token().to_owned();
            let echo = sb
                .cloud()
                .inject(Fault::Error(500, token.clone().leak()).on("GET /servers/*"));
            sb.apply(manual("worker-1", json!({"steps": ["Replace"]})))
                .await?;
            gives_reason(sb, "worker-1", "ProviderUnavailable").await?;
            let told = vec![sb.get("noderepair", "worker-1").await?.to_string()];
            for fault in [Fault::Garbage, Fault::Oversized] {
                sb.cloud().inject(fault.on("GET /servers/*").times(1));
            }
            echo.clear();
            in_phase(sb, "worker-1", "Succeeded").await?;

            let launches = sb.cloud().launches();
            let user_data = launches.first().context("no launch")?.user_data();
            ensure!(user_data.contains(CANARY));
            let mut words = user_data.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
            let join_secret = words.find_map(|word| {
                word.split_once('.')
                    .filter(|(id, secret)| id.len() == 6 && secret.len() == 16)
            });
            let (_, join_secret) = join_secret.context("no join token in the user data")?;

            shows_none_of(sb, told, &[CANARY, &token, join_secret]).await
        })
        .await
}

#[tokio::test]
async fn no_credential_shows_when_a_cloud_quotes_what_joins_the_control_plane() -> Result<()> {
    let test = async |sb: &Sandbox| {
        sb.operator()?.restart_logging(EVERYTHING).await?;
        apply_ready(sb, servers(json!({}))).await?;
        let launch = sb.cloud().inject(Fault::HangBefore.on("POST /servers"));
        sb.apply(manual("cp-1", json!({"steps": ["Replace"]})))
            .await?;
        launch.arrived().await?;

        let upload = sb.get("secret", "kube-system/kubeadm-certs").await?;
        let owner = upload["metadata"]["ownerReferences"][0]["name"].as_str();
        let owner = format!("kube-system/{}", owner.context("the upload has no owner")?);
        let token = &sb.get("secret", &owner).await?["data"];
        let (id, half) = (
            decoded(&token["token-id"])?,
            decoded(&token["token-secret"])?,
        );
        let key = decoded(&token["certificate-key"])?;

        // It quotes them in answer to a call that did not send them.
        let echo = format!("cannot join with {id}.{half} and {key}").leak();
        sb.cloud()
            .inject(Fault::Error(500, echo).on("GET /servers"));
        launch.clear();
        says(sb, "cp-1", "ProviderUnavailable", "cannot join with").await?;

        let etcd = decoded(&sb.get("secret", "noderepair/etcd").await?["data"]["tls.key"])?;
        let ca = decoded(&sb.get("secret", "noderepair/certificates").await?["data"]["ca.key"])?;
        let mut secrets = vec![&*half, &key, &etcd, &ca];
        secrets.extend([&etcd, &ca].iter().filter_map(|pem| pem.lines().nth(1)));
        shows_none_of(sb, Vec::new(), &secrets).await
    };
    Sandbox::builder().control_plane(1).run(test).await
}
