//! The scripted part: two workloads, two failures and two repairs.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use noderepair_sandbox::{Sandbox, Workload, budget_min_available, condition};
use serde_json::Value;
use tokio::time::sleep;

use crate::command_line;
use crate::narrator::{Narrator, REFRESH};

const NODE_SET: &str = include_str!("nodeset.yaml");
const AILING: &str = "worker-1";
const DEAD: &str = "worker-2";
const WEB_PODS: u32 = 3;

pub async fn tell(sandbox: &Sandbox) -> Result<Narrator> {
    set_up(sandbox).await?;
    command_line::confirm_sees_operator(sandbox).await?;
    println!("{}\n", await_pods(sandbox).await?);

    let mut narrator = Narrator::start();
    narrator.say(AILING, "Breaks: it is NotReady until it is rebooted.");
    let ailing = sandbox.machine(AILING)?;
    ailing.set_boot_delay(Duration::from_secs(2));
    ailing.set_condition("Ready", "False");
    narrator.say(
        DEAD,
        "Breaks: it goes silent, and no reboot brings it back.",
    );
    sandbox.machine(DEAD)?.break_for_good();

    loop {
        let repairs = narrator.refresh(sandbox).await?;
        let rebooted = succeeded(&repairs, AILING, "Rebooted")?;
        let replaced = succeeded(&repairs, DEAD, "Replaced")?;
        if rebooted && replaced {
            break;
        }
        sleep(REFRESH).await;
    }

    println!("\n{}", await_pods(sandbox).await?);
    Ok(narrator)
}

async fn set_up(sandbox: &Sandbox) -> Result<()> {
    sandbox.apply(NODE_SET).await?;
    let web = Workload::deployment("web", WEB_PODS).prefer_node(AILING);
    sandbox.apply(web).await?;
    sandbox
        .apply(budget_min_available("web", WEB_PODS - 1))
        .await?;
    let db = Workload::stateful_set("db", 1).prefer_node(DEAD);
    sandbox.apply(db).await?;
    sandbox
        .wait_for_condition("nodeset", "workers", "Ready", "True")
        .await
        .map(drop)
}

/// Says where they run.
async fn await_pods(sandbox: &Sandbox) -> Result<String> {
    let mut web = sandbox.wait_for_pods("web", WEB_PODS.try_into()?).await?;
    web.dedup();
    let db = sandbox.wait_for_pods("db", 1).await?;
    let (web, db) = (web.join(", "), db.join(", "));
    Ok(format!(
        "The {WEB_PODS} pods of web run on {web}, and db runs on {db}."
    ))
}

/// Whether the node's repair has Succeeded for this reason. Any other ending is an error.
fn succeeded(repairs: &[Value], node: &str, reason: &str) -> Result<bool> {
    let Some(repair) = repairs.iter().find(|it| it["spec"]["nodeName"] == node) else {
        return Ok(false);
    };
    let outcome = condition(repair, "Succeeded");
    match outcome["status"].as_str() {
        Some("True") => {
            ensure!(
                outcome["reason"] == reason,
                "{node} was to be {reason}, but its repair says {}",
                outcome["message"]
            );
            Ok(true)
        }
        Some("False") => bail!("the repair of {node} ended: {}", outcome["message"]),
        _ => Ok(false),
    }
}
