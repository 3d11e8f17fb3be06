//! An API server or a cloud that is down or misbehaves, and watches that are lost, silent or idle.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use noderepair_sandbox::{Fault, PowerAction, Sandbox, consistently, eventually};
use serde_json::json;

use crate::detection::{
    assert_mentions, counts_unhealthy, fail, repaired_after, stays_quiet, timed,
};
use crate::drain::ask;
use crate::support::{apply_ready, gives_reason, in_phase, manual, says, workers};

#[tokio::test]
async fn a_silent_watch_is_started_again_and_nothing_acts_on_stale_state() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .operator_args(&["--watch-period=5s"])
        .run(async |sb| {
            let operator = sb.operator()?;
            apply_ready(sb, timed(4, json!({}))).await?;
            fail(sb, "worker-1")?;
            counts_unhealthy(sb, 1).await?;

            // The timer ends while the cache still shows one failure, and not the three that trip the breaker.
            operator.proxy().silence_watches();
            fail(sb, "worker-2")?;
            fail(sb, "worker-3")?;
            sb.wait_for_condition("nodeset", "workers", "BreakerOpen", "True")
                .await?;
            assert_mentions(operator.log(), &["went silent"]);
            stays_quiet(sb, 1).await?;

            sb.machine("worker-2")?.clear_condition("Ready");
            sb.machine("worker-3")?.clear_condition("Ready");
            in_phase(sb, "worker-1", "Succeeded").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn timers_start_again_after_an_api_outage() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let operator = sb.operator()?;
            apply_ready(sb, timed(5, json!({}))).await?;
            fail(sb, "worker-1")?;
            counts_unhealthy(sb, 1).await?;
            operator.proxy().go_down();
            eventually("the operator to turn unready", async || {
                Ok(operator.http_get("/readyz").await?.0 != 200)
            })
            .await?;
            stays_quiet(sb, 5).await?;
            assert_eq!(operator.http_get("/healthz").await?.0, 200);

            let returned = Instant::now();
            operator.proxy().come_back();
            repaired_after(sb, "worker-1", returned, 5).await
        })
        .await
}

#[tokio::test]
async fn a_minute_without_the_api_server_neither_escalates_a_repair_nor_ends_a_timer() -> Result<()>
{
    let test = async |sb: &Sandbox| {
        let operator = sb.operator()?;
        let changes = json!({"repair": {"rebootTimeout": "55s"}, "limits": {"maxUnhealthy": 3, "maxConcurrent": {"live": 2}}});
        apply_ready(sb, timed(15, changes)).await?;
        let rebooting = sb.machine("worker-1")?;
        rebooting.set_lasting_condition("Ready", "False");
        counts_unhealthy(sb, 1).await?;
        sb.apply(manual("worker-1", json!({"steps": ["Reboot", "Replace"]})))
            .await?;
        gives_reason(sb, "worker-1", "AwaitingReboot").await?;
        fail(sb, "worker-2")?;
        counts_unhealthy(sb, 2).await?;

        // The reboot's deadline and the timer both pass, and nobody can see that worker-1 is well.
        sb.stop_api_server();
        rebooting.clear_condition("Ready");
        consistently(Duration::from_secs(60), "the operator waits", async || {
            ensure!(
                sb.cloud().calls("WRITE").len() == 1,
                "a machine was touched"
            );
            Ok(operator.http_get("/healthz").await?.0 == 200)
        })
        .await?;
        assert_ne!(operator.http_get("/readyz").await?.0, 200);
        assert_mentions(operator.log(), &["until the API server can be watched"]);

        let returned = Instant::now();
        sb.start_api_server().await?;
        repaired_after(sb, "worker-2", returned, 15).await?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(rebooting.power_log(), [PowerAction::Reboot]);
        assert!(sb.cloud().launches().is_empty());
        assert_eq!(sb.list("noderepairs").await?.len(), 2);
        Ok(())
    };
    Sandbox::builder().workers(3).run(test).await
}

#[tokio::test]
async fn a_repair_says_how_the_cloud_misbehaves_and_goes_on_afterwards() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, workers(json!({}))).await?;
        let faults = [
            (Fault::Garbage, "an unreadable reply"),
            (Fault::Flood, "larger than 4 MiB"),
            (Fault::Trickle, "within 15s"),
        ];
        let faults = faults.map(|(it, words)| (sb.cloud().inject(it.on("GET /servers/*")), words));
        ask(sb, "worker-1", "Reboot").await?;
        for (fault, words) in faults {
            says(sb, "worker-1", "ProviderUnavailable", words).await?;
            assert!(sb.cloud().calls("WRITE").is_empty());
            fault.clear();
        }
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(sb.machine("worker-1")?.power_log(), [PowerAction::Reboot]);
        Ok(())
    };
    Sandbox::builder().workers(2).run(test).await
}

#[tokio::test]
async fn an_idle_operator_writes_nothing_even_when_it_restarts() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .operator_args(&["--watch-period=1s"])
        .run(async |sb| {
            let operator = sb.operator()?;
            apply_ready(sb, workers(json!({}))).await?;
            fail(sb, "worker-1")?;
            in_phase(sb, "worker-1", "Succeeded").await?;
            let writes = || operator.proxy().calls("WRITE").len();
            let calls = || {
                (
                    writes(),
                    operator.proxy().calls("READ").len(),
                    sb.cloud().calls("*").len(),
                )
            };
            let stays_idle = async || {
                let before = calls();
                consistently(Duration::from_secs(3), "no call is made", async || {
                    ensure!(calls() == before, "{before:?} became {:?}", calls());
                    Ok(())
                })
                .await
            };
            eventually("the operator to fall idle", stays_idle).await?;

            let before = writes();
            operator.restart().await?;
            eventually("the operator to fall idle again", stays_idle).await?;
            let mut since = operator.proxy().calls("WRITE").split_off(before);
            // At its start it rehearses the life of a bootstrap token, by dry run.
            since.retain(|call| !call.path.contains("/kube-system/secrets"));
            assert!(since.is_empty(), "{since:#?}");
            Ok(())
        })
        .await
}
