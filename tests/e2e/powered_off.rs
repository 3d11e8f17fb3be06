//! `health.poweredOffFor`: the pods of a machine that is off or gone do not wait for the health timer.

use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_sandbox::{
    Machine, PowerAction, Sandbox, Workload, consistently, eventually, has_taint,
};
use serde_json::{Value, json};

use crate::detection::assert_mentions;
use crate::support::*;

const A_WHILE: Duration = Duration::from_secs(3);
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// A set whose ordinary timer outlasts the test, unless `timer` is short.
fn hastened(timer: &str, steps: &[&str]) -> Value {
    let ready = json!({"type": "Ready", "statuses": ["False", "Unknown"], "for": timer});
    workers(json!({
        "health": {"conditions": [ready], "poweredOffFor": "0s"},
        "repair": {"steps": steps},
    }))
}

/// Gives the machine that runs the StatefulSet's pod.
async fn host_of_db(sb: &Sandbox) -> Result<Machine> {
    sb.apply(Workload::stateful_set("db", 1)).await?;
    sb.machine(&sb.wait_for_pods("db", 1).await?.concat())
}

async fn db_leaves(sb: &Sandbox, machine: &Machine) -> Result<()> {
    eventually("the pod runs elsewhere", async || {
        Ok(matches!(&sb.ready_pod_nodes("db").await?[..], [node] if node != machine.name()))
    })
    .await
}

fn questions_about(sb: &Sandbox, machine: &Machine) -> usize {
    sb.cloud()
        .calls(&format!("GET /servers/{}", machine.id()))
        .len()
}

#[tokio::test]
async fn a_machine_that_is_off_gives_up_its_pods_at_once_whatever_the_step() -> Result<()> {
    Sandbox::builder()
        .workers(5)
        .run(async |sb| {
            for step in ["Reboot", "PowerCycle", "Drain", "Replace", "Remove"] {
                apply_ready(sb, hastened("1h", &[step])).await?;
                let machine = host_of_db(sb).await?;
                let (node, earlier) = (machine.name(), repairs_of(sb, machine.name()).await?);
                for repair in earlier {
                    sb.delete("noderepair", repair["metadata"]["name"].as_str().unwrap())
                        .await?;
                }
                machine.power(PowerAction::PowerOff);
                db_leaves(sb, &machine).await?;
                let phase = match step {
                    "Reboot" | "PowerCycle" => "Succeeded",
                    _ => {
                        let reason = if step == "Drain" {
                            "Drained"
                        } else {
                            "TimerRunning"
                        };
                        gives_reason(sb, node, reason).await?;
                        assert!(has_taint(&sb.get("node", node).await?, OUT_OF_SERVICE));
                        assert!(
                            !machine.is_on()
                                && repairs_of(sb, node).await?[0]["status"]["decision"].is_null()
                        );
                        machine.power(PowerAction::PowerOn);
                        if step == "Drain" {
                            "Succeeded"
                        } else {
                            "Cancelled"
                        }
                    }
                };
                let repair = ends(sb, node, phase).await?;
                assert_mentions(
                    repair["metadata"]["annotations"]["noderepair.dev/cause"].to_string(),
                    &["machine off"],
                );
                assert!(machine.is_on() && is_restored(sb, node).await?, "{step}");
            }
            assert!(sb.cloud().launches().is_empty() && sb.cloud().calls("DELETE").is_empty());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_machine_that_is_gone_is_replaced_no_earlier_than_its_timer_even_across_a_restart()
-> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            apply_ready(sb, hastened("15s", &["Reboot", "Replace"])).await?;
            let machine = host_of_db(sb).await?;
            sb.cloud().delete_server(machine.name())?;
            db_leaves(sb, &machine).await?;
            sb.operator()?.restart().await?;

            let repair = ends(sb, machine.name(), "Succeeded").await?;
            let time = |value: &Value| {
                serde_json::from_value::<chrono::DateTime<chrono::Utc>>(value.clone())
            };
            let timer_ends = time(&repair["metadata"]["annotations"]["noderepair.dev/timer-ends"])?;
            let attempts = &repair["status"]["attempts"];
            assert!(time(&attempts[0]["releasedEarlyAt"]).is_ok());
            assert!(time(&attempts[1]["startedAt"])? >= timer_ends);
            assert_eq!(sb.cloud().launches().len(), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn nothing_is_hastened_without_proof_or_under_a_hold_or_the_breaker() -> Result<()> {
    Sandbox::builder()
        .workers(4)
        .run(async |sb| {
            let mut set = hastened("1h", &["Reboot"]);
            set["spec"]["limits"]["maxUnhealthy"] = 1.into();
            let refusal = sb
                .apply(workers(no_provider(
                    json!({"health": {"poweredOffFor": "5s"}}),
                )))
                .await;
            assert_mentions(
                refusal.unwrap_err().to_string(),
                &["poweredOffFor needs a provider"],
            );
            apply_ready(sb, set).await?;
            let machine = host_of_db(sb).await?;
            let node = machine.name();
            let stays = async |what: &str| {
                consistently(A_WHILE, what, async || {
                    ensure!(sb.list("noderepairs").await?.is_empty());
                    Ok(sb.get("pod", "db-0").await?["spec"]["nodeName"] == node)
                })
                .await
            };
            let asked_again = async || {
                let before = questions_about(sb, &machine);
                eventually("the provider is asked", async || {
                    Ok(questions_about(sb, &machine) > before)
                })
                .await
            };
            let credentials = async |token: &str| {
                store_secret(
                    sb,
                    "hcloud",
                    json!({"token": token, "endpoint": sb.cloud().endpoint()}),
                )
                .await
            };
            let hold = async |value: Value| {
                sb.patch(
                    "node",
                    node,
                    json!({"metadata": {"annotations": {"noderepair.dev/hold": value}}}),
                )
                .await
            };

            machine.partition();
            asked_again().await?;
            stays("a machine that runs keeps its pods").await?;

            credentials(sb.cloud().other_project_token()).await?;
            asked_again().await?;
            stays("another project's \"not found\" proves nothing").await?;

            hold("a disk swap".into()).await?;
            machine.power(PowerAction::PowerOff);
            credentials(sb.cloud().token()).await?;
            stays("a held node is left alone").await?;

            let other = sb.machine(if node == "worker-1" {
                "worker-2"
            } else {
                "worker-1"
            })?;
            other.set_condition("Ready", "False");
            sb.wait_for_condition("nodeset", "workers", "BreakerOpen", "True")
                .await?;
            let before = questions_about(sb, &machine);
            hold(Value::Null).await?;
            stays("the breaker holds").await?;
            assert_eq!(questions_about(sb, &machine), before);

            other.set_condition("Ready", "True");
            db_leaves(sb, &machine).await
        })
        .await
}
