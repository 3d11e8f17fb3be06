//! Repairs that are each within their limits must not add up to an outage.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use noderepair_sandbox::{Fault, Image, Machine, PowerAction, Sandbox, consistently, eventually};
use serde_json::json;

use crate::control_plane::{last_launched, servers, succeeds};
use crate::drain::{ask, pinned_by_budget};
use crate::support::{
    Pool, annotate, apply_ready, delete_repair, ends, gives_reason, in_phase, manual,
    stay_untouched, together,
};

const AN_HOUR: Duration = Duration::from_secs(3600);

async fn waits_for_a_slot(sb: &Sandbox, machine: &Machine) -> Result<()> {
    stay_untouched(&[machine]).await?;
    gives_reason(sb, machine.name(), "ConcurrencyLimit")
        .await
        .map(drop)
}

async fn is_touched_soon(machine: &Machine) -> Result<()> {
    eventually(&format!("{machine:?} to be restarted"), async || {
        Ok(!machine.power_log().is_empty())
    })
    .await
}

#[tokio::test]
async fn a_healthy_node_that_is_left_out_of_service_keeps_its_slot_except_from_sick_ones()
-> Result<()> {
    let test = async |sb: &Sandbox| {
        together!(
            the_new_kernel_does_not_boot(sb),
            a_drain_times_out(sb),
            a_blocked_drain_yields_to_a_sick_node(sb),
            a_sick_node_goes_to_the_head_of_the_queue(sb),
        )
        .await
    };
    Sandbox::builder().run(test).await
}

async fn the_new_kernel_does_not_boot(sb: &Sandbox) -> Result<()> {
    let changes = json!({"health": {"openRepairs": false}, "repair": {"rebootTimeout": "1h"}});
    let (pool, [first, second, third, _]) = Pool::start(sb, "kernel", changes).await?;
    for (machine, reason) in [
        (&first, "AwaitingReboot"),
        (&second, "ConcurrencyLimit"),
        (&third, "ConcurrencyLimit"),
    ] {
        machine.set_boot_delay(AN_HOUR);
        ask(sb, machine.name(), "Reboot").await?;
        gives_reason(sb, machine.name(), reason).await?;
    }
    let stays_down = async |machine: &Machine, next: &Machine| {
        sb.wait_for_condition("node", machine.name(), "Ready", "Unknown")
            .await?;
        pool.edit(json!({"repair": {"rebootTimeout": "1s"}}))
            .await?;
        ends(sb, machine.name(), "Failed").await?;
        pool.edit(json!({"repair": {"rebootTimeout": "1h"}}))
            .await?;
        waits_for_a_slot(sb, next).await
    };

    stays_down(&first, &second).await?;
    first.set_boot_delay(Duration::ZERO);
    first.power(PowerAction::Reset);
    stays_down(&second, &third).await?;
    delete_repair(sb, second.name()).await?;
    is_touched_soon(&third).await
}

async fn a_drain_times_out(sb: &Sandbox) -> Result<()> {
    let (_, [blocked, next]) = Pool::start(sb, "timeout", json!({})).await?;
    pinned_by_budget(sb, blocked.name()).await?;
    let impatient = json!({"steps": ["Reboot"], "drain": {"timeout": "1s"}});
    sb.apply(manual(blocked.name(), impatient)).await?;
    gives_reason(sb, blocked.name(), "DrainTimedOut").await?;
    ask(sb, next.name(), "Reboot").await?;

    waits_for_a_slot(sb, &next).await?;
    delete_repair(sb, blocked.name()).await?;
    ends(sb, next.name(), "Succeeded").await.map(drop)
}

async fn a_blocked_drain_yields_to_a_sick_node(sb: &Sandbox) -> Result<()> {
    let (_, [blocked, queued, sick]) = Pool::start(sb, "budget", json!({})).await?;
    let app = pinned_by_budget(sb, blocked.name()).await?;
    ask(sb, blocked.name(), "Reboot").await?;
    gives_reason(sb, blocked.name(), "BudgetExhausted").await?;
    ask(sb, queued.name(), "Reboot").await?;
    gives_reason(sb, queued.name(), "ConcurrencyLimit").await?;

    sick.set_condition("Ready", "False");
    ends(sb, sick.name(), "Succeeded").await?;
    waits_for_a_slot(sb, &queued).await?;
    sb.delete("pdb", &app).await?;
    ends(sb, blocked.name(), "Succeeded").await?;
    ends(sb, queued.name(), "Succeeded").await.map(drop)
}

async fn a_sick_node_goes_to_the_head_of_the_queue(sb: &Sandbox) -> Result<()> {
    let changes = json!({"repair": {"rebootTimeout": "1h"}});
    let (_, [running, queued, sick]) = Pool::start(sb, "queue", changes).await?;
    for machine in [&running, &sick] {
        machine.set_unready_after_boot(AN_HOUR);
    }
    ask(sb, running.name(), "Reboot").await?;
    eventually("the first to boot", async || Ok(running.boots() == 2)).await?;
    ask(sb, queued.name(), "Reboot").await?;
    gives_reason(sb, queued.name(), "ConcurrencyLimit").await?;
    sick.set_condition("Ready", "False");
    gives_reason(sb, sick.name(), "ConcurrencyLimit").await?;

    running.set_condition("Ready", "True");
    is_touched_soon(&sick).await?;
    waits_for_a_slot(sb, &queued).await
}

#[tokio::test]
async fn a_health_timer_starts_again_when_a_drain_or_a_hold_ends() -> Result<()> {
    let test = async |sb: &Sandbox| together!(a_drain_is_deleted(sb), a_hold_is_lifted(sb)).await;
    Sandbox::builder().run(test).await
}

const TIMER: Duration = Duration::from_secs(8);

async fn timed_node(sb: &Sandbox, name: &str) -> Result<Machine> {
    let rule =
        json!({"type": "Ready", "statuses": ["Unknown"], "for": format!("{}s", TIMER.as_secs())});
    let (_, [machine, _]) =
        Pool::start(sb, name, json!({"health": {"conditions": [rule]}})).await?;
    Ok(machine)
}

/// Takes the machine down for longer than its timer, which must run once more after `release`.
async fn gets_a_whole_timer(
    sb: &Sandbox,
    machine: &Machine,
    release: impl Future<Output = Result<()>>,
) -> Result<()> {
    machine.hang();
    sb.wait_for_condition("node", machine.name(), "Ready", "Unknown")
        .await?;
    consistently(TIMER, "it is left alone", async || {
        Ok(machine.power_log().is_empty())
    })
    .await?;
    let released = Instant::now();
    release.await?;
    is_touched_soon(machine).await?;
    let waited = released.elapsed();
    ensure!(waited >= TIMER, "it was reset after {waited:?}");
    Ok(())
}

async fn a_drain_is_deleted(sb: &Sandbox) -> Result<()> {
    let machine = timed_node(sb, "drained").await?;
    ask(sb, machine.name(), "Drain").await?;
    in_phase(sb, machine.name(), "Drained").await?;
    gets_a_whole_timer(sb, &machine, delete_repair(sb, machine.name())).await
}

async fn a_hold_is_lifted(sb: &Sandbox) -> Result<()> {
    let machine = timed_node(sb, "held").await?;
    let hold = async |reason: Option<&str>| {
        annotate(sb, "node", machine.name(), "noderepair.dev/hold", reason).await
    };
    hold(Some("mine")).await?;
    gets_a_whole_timer(sb, &machine, hold(None)).await
}

#[tokio::test]
async fn limits_bind_across_a_restart_although_a_checker_deletes_its_repairs() -> Result<()> {
    let test = async |sb: &Sandbox| {
        sb.cloud().set_image("stuck", Image::NeverJoins);
        let health = json!({"openRepairs": false});
        let capped = json!({"health": health, "limits": {"maxReplacementsPerHour": 1}});
        let (capped, [replaced, next]) = Pool::start(sb, "capped", capped).await?;
        let failing = json!({
            "health": health,
            "provider": {"hetzner": {"server": {"image": "stuck"}}},
            "repair": {"joinTimeout": "1s"},
            "limits": {"maxFailedLaunches": 1},
        });
        let (failing, [sick]) = Pool::start(sb, "failing", failing).await?;
        let remediate = async |machine: &Machine, reason: &str| {
            machine.set_condition("Ready", "False");
            let spec = json!({"trigger": "External", "steps": ["Replace"]});
            sb.apply(manual(machine.name(), spec)).await?;
            gives_reason(sb, machine.name(), reason).await?;
            delete_repair(sb, machine.name()).await
        };
        let is_held_back = async |pool: &Pool<'_>, machine: &Machine, reason: &str| {
            remediate(machine, reason).await?;
            pool.ensure_launches(1)
        };
        together!(
            remediate(&replaced, "Replaced"),
            remediate(&sick, "LaunchesStopped")
        )
        .await?;
        let both_bind = async || {
            together!(
                is_held_back(&capped, &next, "HourlyLimit"),
                is_held_back(&failing, &sick, "LaunchesStopped"),
            )
            .await
        };

        both_bind().await?;
        sb.operator()?.restart().await?;
        both_bind().await?;
        ensure!(!capped.status().await?["history"].is_null());
        Ok(())
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn neither_an_old_reading_nor_a_missed_probe_costs_etcd_a_member() -> Result<()> {
    let test = async |sb: &Sandbox| {
        apply_ready(sb, servers(json!({"health": {"openRepairs": false}}))).await?;
        sb.etcd().move_leader("cp-2").await?;
        a_member_dies_during_a_slow_call(sb).await?;
        a_live_member_is_silent_for_a_moment(sb).await
    };
    Sandbox::builder().control_plane(3).run(test).await
}

async fn a_member_dies_during_a_slow_call(sb: &Sandbox) -> Result<()> {
    const READING_HAS_EXPIRED: Duration = Duration::from_secs(6);
    let (target, other) = (sb.machine("cp-1")?, sb.machine("cp-3")?);
    // The second time, the repair has just read etcd to take its slot back.
    for is_first in [true, false] {
        // The power history is the last thing that is asked for before a restart.
        let slow = sb
            .cloud()
            .inject(Fault::HangAfter.on("GET /servers/*/actions"));
        if is_first {
            ask(sb, "cp-1", "Reboot").await?;
        } else {
            other.start_etcd();
        }
        slow.arrived().await?;
        other.stop_etcd();
        consistently(READING_HAS_EXPIRED, "it waits for the call", async || {
            Ok(target.power_log().is_empty())
        })
        .await?;

        slow.clear();
        stay_untouched(&[&target]).await?;
        gives_reason(sb, "cp-1", "QuorumAtRisk").await?;
    }
    delete_repair(sb, "cp-1").await?;
    other.start_etcd();
    sb.etcd().wait_for_voters(3).await.map(drop)
}

async fn a_live_member_is_silent_for_a_moment(sb: &Sandbox) -> Result<()> {
    let old = sb.machine("cp-1")?;
    let has_three_voters = async || {
        let members = sb.etcd().members().await?;
        ensure!(
            members.iter().filter(|it| !it.is_learner).count() >= 3,
            "{members:?}"
        );
        Ok(())
    };
    old.stop_etcd();
    ask(sb, "cp-1", "Replace").await?;
    eventually("the repair to read etcd", async || {
        Ok(sb.get("noderepair", "cp-1").await?["status"]["target"]["etcdMemberID"].is_string())
    })
    .await?;
    consistently(Duration::from_secs(3), "the member stays", has_three_voters).await?;
    old.start_etcd();

    let status = succeeds(sb, "cp-1").await?["status"].take();
    let time = |pointer| {
        serde_json::from_value::<chrono::DateTime<chrono::Utc>>(json!(status.pointer(pointer)))
    };
    ensure!(
        time("/launches/0/joinedAt")? <= time("/attempts/0/memberRemovedAt")?,
        "{status}"
    );
    ensure!(sb.etcd().wait_for_voters(3).await? == [&last_launched(sb)?, "cp-2", "cp-3"]);
    Ok(())
}
