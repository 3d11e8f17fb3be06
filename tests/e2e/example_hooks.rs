//! The scripts of the example hooks, run on this machine. The one for Ceph is in `tests/ceph`.

use std::process::Stdio;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use axum::{Json, Router, routing::post};
use noderepair_sandbox::{Sandbox, Workload, eventually};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::install::deploy;
use crate::support::example_hook;

/// Checks that the script says these words and waits, and that it succeeds once `mend` has run.
async fn waits_until(mut script: Command, words: &str, mend: impl FnOnce()) -> Result<()> {
    let mut child = script.stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().context("no output")?).lines();
    let said = lines.next_line().await?.context("it did not wait")?;
    ensure!(said.contains(words), "{said}");
    mend();
    let status = eventually("the script to end", async || Ok(child.try_wait()?)).await?;
    ensure!(status.success(), "{status}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs wget, which .ci/run installs"]
async fn firing_alerts_hold_planned_work_but_no_repair() -> Result<()> {
    let firing = Arc::new(Mutex::new(vec![
        json!({"metric": {"alertname": "DiskFull"}}),
    ]));
    let alerts = firing.clone();
    let answer = async move |query: String| {
        let result = alerts.lock().map(|it| it.clone()).unwrap_or_default();
        Json(match query.starts_with("query=ALERTS{") {
            true => {
                json!({"status": "success", "data": {"resultType": "vector", "result": result}})
            }
            false => json!({"status": "error"}),
        })
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let prometheus = Router::new().route("/api/v1/query", post(answer));
    tokio::spawn(axum::serve(listener, prometheus).into_future());
    let script = || {
        let mut script = example_hook("hook-alerts.yaml", "no-alerts", "worker-1", "Reboot")?;
        script.env("PROMETHEUS", &url);
        anyhow::Ok(script)
    };

    ensure!(
        script()?
            .env("REPAIR_TRIGGER", "Health")
            .status()
            .await?
            .success()
    );
    let resolve = || drop(firing.lock().map(|mut it| it.clear()));
    waits_until(script()?, "Alerts are firing", resolve).await
}

#[tokio::test]
async fn the_smoke_test_waits_for_its_nodes_daemons_with_its_own_rights() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let file = "hook-smoke-test.yaml";
        sb.apply(std::fs::read_to_string(deploy(&format!(
            "examples/{file}"
        )))?)
        .await?;
        let machine = sb.machine("worker-1")?;
        machine.set_pods_never_ready(true);
        sb.machine("worker-2")?.set_pods_never_ready(true);
        sb.apply(Workload::daemon_set("agent")).await?;
        let both_exist = async || Ok(sb.select("pods", "app=agent").await?.len() == 2);
        eventually("each node to have its pod", both_exist).await?;
        let are_bound = async || {
            let pods = sb.select("pods", "app=agent").await?;
            Ok(pods.iter().all(|it| it["spec"]["nodeName"].is_string()))
        };
        eventually("the pods to be scheduled", are_bound).await?;

        let mut config: Value = serde_saphyr::from_str(&std::fs::read_to_string(sb.kubeconfig())?)?;
        config["users"][0]["user"]["as"] = "system:serviceaccount:noderepair:smoke-test".into();
        let (kubeconfig, kubectl) = (sb.folder().join("smoke-test"), sb.kubectl_path());
        std::fs::write(&kubeconfig, config.to_string())?;
        let programs = kubectl.parent().context("no folder")?.display();
        let mut script = example_hook(file, "smoke-test", "worker-1", "Reboot")?;
        script
            .env("KUBECONFIG", kubeconfig)
            .env("HOME", sb.folder())
            .env("PATH", format!("{programs}:/usr/bin:/bin"));
        waits_until(script, " agent-", || machine.set_pods_never_ready(false)).await
    };
    Sandbox::builder()
        .workers(2)
        .without_operator()
        .run(test)
        .await
}
