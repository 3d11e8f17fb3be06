//! Auto Scaling groups: the replacement comes first, and the capacity ends where it began.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::PowerAction::{Delete, PowerOff, PowerOn, Reboot};
use noderepair_sandbox::{
    Aws, Fault, Machine, Sandbox, ScalingGroup, Workload, condition, consistently, csi_volume,
    eventually, has_taint, local_volume,
};
use serde_json::{Value, json};

use crate::drain::{ask, is_undisturbed, pinned_by_budget, side_by_side};
use crate::support::{apply_ready, gives_reason, in_phase, is_restored, merge};
use crate::webhook::is_rebooted_and_replaced;

/// A group of this size under a set with these changes. Only `KernelDeadlock` counts as ill unless
/// they say otherwise, so that nothing is repaired unasked.
async fn group(sb: &Sandbox, size: usize, changes: Value) -> Result<Aws> {
    let aws = Aws::start(sb, size).await?;
    apply_set(sb, changes).await?;
    Ok(aws)
}

async fn apply_set(sb: &Sandbox, changes: Value) -> Result<()> {
    let conditions = json!([{"type": "KernelDeadlock", "statuses": ["True"], "for": "1h"}]);
    let mut set = side_by_side(json!({"template": null, "health": {"conditions": conditions}}));
    set["spec"]["provider"] = Aws::provider();
    merge(&mut set["spec"], changes);
    apply_ready(sb, set).await
}

fn machine(aws: &Aws, name: &str) -> Result<Machine> {
    let found = aws.machines().into_iter().find(|it| it.name() == name);
    found.with_context(|| format!("there is no instance {name}"))
}

/// Waits until the group is as it was, and every machine that exists is a member with a Node.
async fn settles_as(sb: &Sandbox, aws: &Aws, before: &ScalingGroup) -> Result<()> {
    eventually("the group is as it began", async || {
        let (group, members) = (aws.group(), aws.members());
        ensure!(
            group == *before && members.len() == group.desired,
            "{group:?} has {members:?}"
        );
        for machine in aws.machines() {
            let is_member = members.iter().any(|it| it == machine.name());
            ensure!(is_member != machine.is_deleted(), "{machine:?} has leaked");
            ensure!(
                !is_member || is_restored(sb, machine.name()).await?,
                "{machine:?} is marked"
            );
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_live_instance_is_replaced_first_and_once_through_crashes() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let aws = group(sb, 2, json!({})).await?;
        let (old, operator) = (aws.machines().remove(1), sb.operator()?);
        let app = pinned_by_budget(sb, old.name()).await?;
        aws.change_group(|group| group.max = 2);
        ask(sb, old.name(), "Replace").await?;
        let message = gives_reason(sb, old.name(), "GroupLimit").await?;
        assert!(message.contains("maximum is 2"), "{message}");
        assert!(aws.calls("WRITE").is_empty());

        let crashes = [
            "SetDesiredCapacity",
            "DetachInstances",
            "TerminateInstances",
        ];
        let held =
            crashes.map(|it| aws.inject(Fault::HangAfter.on(&format!("POST /{it}")).times(1)));
        let before = ScalingGroup {
            max: 5,
            ..aws.group()
        };
        aws.change_group(|group| group.max = 5);
        held[0].arrived().await?;
        assert!(operator.proxy().calls("POST /**/eviction").is_empty());
        operator.restart().await?;
        gives_reason(sb, old.name(), "BudgetExhausted").await?;
        let new = aws.members().pop().context("no member")?;
        assert_eq!((aws.group().desired, old.power_log()), (3, vec![]));
        assert!(sb.find("node", &new).await?.is_some());

        sb.delete("pdb", &app).await?;
        for held in &held[1..] {
            held.arrived().await?;
            operator.restart().await?;
        }
        in_phase(sb, old.name(), "Succeeded").await?;
        settles_as(sb, &aws, &before).await?;
        assert_eq!(old.power_log(), [PowerOff, Delete]);
        assert!(sb.find("node", old.name()).await?.is_none());
        assert_eq!(aws.machines().len(), 3);
        assert_eq!(aws.calls("POST /SetDesiredCapacity").len(), 1);
        assert_eq!(aws.calls("POST /DetachInstances").len(), 1);
        assert!(!operator.log().contains(&aws.secret()[1].1));
        Ok(())
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn a_dead_instance_that_no_reboot_cures_is_replaced_at_an_unchanged_capacity() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let conditions = json!([{"type": "Ready", "statuses": ["Unknown"], "for": "1s"}]);
        let set = json!({"health": {"conditions": conditions}, "repair": {"rebootTimeout": "2s"}});
        let aws = group(sb, 3, set).await?;
        aws.change_group(|group| (group.min, group.max) = (3, 3));
        let (old, before) = (aws.machines().remove(1), aws.group());
        aws.inject(Fault::LostReply.on("POST /DetachInstances").times(1));
        old.break_for_good();

        in_phase(sb, old.name(), "Succeeded").await?;
        settles_as(sb, &aws, &before).await?;
        assert_eq!(old.power_log(), [Reboot, PowerOff, Delete]);
        assert!(sb.find("node", old.name()).await?.is_none());
        assert_eq!(aws.machines().len(), 4);
        assert!(aws.calls("POST /SetDesiredCapacity").is_empty());
        Ok(())
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn restarted_instances_are_not_replaced_even_through_a_crash() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let aws = group(sb, 3, json!({})).await?;
        aws.change_group(|group| (group.min, group.max) = (3, 3));
        let (machines, members, before) = (aws.machines(), aws.members(), aws.group());
        let held = aws.inject(Fault::HangAfter.on("POST /SuspendProcesses").times(1));
        ask(sb, &members[0], "Reboot").await?;
        ask(sb, &members[1], "PowerCycle").await?;
        held.arrived().await?;
        sb.operator()?.restart().await?;

        for node in &members[..2] {
            in_phase(sb, node, "Succeeded").await?;
        }
        settles_as(sb, &aws, &before).await?;
        assert_eq!(aws.members(), members);
        assert_eq!(machines[0].power_log(), [Reboot]);
        assert_eq!(machines[1].power_log(), [PowerOff, PowerOn]);
        Ok(())
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn a_cancelled_replacement_gives_back_the_capacity_that_it_took() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let aws = group(sb, 2, json!({})).await?;
        let (members, before) = (aws.members(), aws.group());
        let node = &members[1];
        let is_undone = async || {
            sb.wait_until_gone("noderepair", node).await?;
            settles_as(sb, &aws, &before).await?;
            assert_eq!(aws.members(), members);
            assert_eq!(sb.list("nodes").await?.len(), 2);
            anyhow::Ok(())
        };
        pinned_by_budget(sb, node).await?;

        // After the replacement has joined.
        ask(sb, node, "Replace").await?;
        gives_reason(sb, node, "BudgetExhausted").await?;
        sb.delete("noderepair", node).await?;
        is_undone().await?;

        // While the operator is down, and has not learnt that the group grew.
        let held = aws.inject(Fault::HangAfter.on("POST /SetDesiredCapacity").times(1));
        ask(sb, node, "Replace").await?;
        held.arrived().await?;
        sb.operator()?.kill();
        sb.delete("noderepair", node).await?;
        sb.operator()?.start().await?;
        is_undone().await?;

        // While the group cannot launch.
        aws.set_launch_failure(Some("InsufficientInstanceCapacity"));
        ask(sb, node, "Replace").await?;
        eventually("the group's failure is shown", async || {
            let message = gives_reason(sb, node, "Launching").await?;
            Ok(message.contains("InsufficientInstanceCapacity"))
        })
        .await?;
        sb.delete("noderepair", node).await?;
        is_undone().await
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn a_group_that_shrinks_halfway_loses_no_healthy_node_and_leaks_none() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let aws = group(sb, 3, json!({})).await?;
        let (first, before) = (aws.members(), aws.group());
        let halfway = async |node: &str| {
            let app = pinned_by_budget(sb, node).await?;
            ask(sb, node, "Replace").await?;
            gives_reason(sb, node, "BudgetExhausted").await?;
            anyhow::Ok((app, aws.members().pop().context("no member")?))
        };
        let finishes = async |node: &str, app: &str| {
            sb.delete("pdb", app).await?;
            in_phase(sb, node, "Succeeded").await?;
            settles_as(sb, &aws, &before).await
        };

        // An autoscaler takes a bystander: the group must not be shrunk a second time.
        let (app, kept) = halfway(&first[0]).await?;
        aws.scale_in(&first[1]);
        finishes(&first[0], &app).await?;
        sb.delete("node", &first[1]).await?;

        // It takes the replacement: the old node serves until another has joined.
        let (app, taken) = halfway(&first[2]).await?;
        aws.scale_in(&taken);
        let held = aws.inject(Fault::HangAfter.on("POST /SetDesiredCapacity").times(1));
        sb.delete("pdb", &app).await?;
        held.arrived().await?;
        assert_eq!(machine(&aws, &first[2])?.power_log(), []);
        held.clear();
        in_phase(sb, &first[2], "Succeeded").await?;
        settles_as(sb, &aws, &before).await?;

        // The group replaces the old instance by itself, which leaves it one too big.
        let node = aws.members().pop().context("no member")?;
        let (app, successor) = halfway(&node).await?;
        aws.fail_health_check(&node);
        sb.wait_for_condition("node", &node, "Ready", "Unknown")
            .await?;
        finishes(&node, &app).await?;
        assert!(aws.members().contains(&kept) && aws.members().contains(&successor));
        Ok(())
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn an_instance_that_cannot_stop_is_fenced_by_termination_or_left_alone() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let aws = group(sb, 3, json!({})).await?;
        let (members, before) = (aws.members(), aws.group());
        let (spot, keeper) = (&members[0], &members[1]);
        aws.make_spot(spot);
        aws.make_instance_store(keeper);
        sb.apply(local_volume("data", keeper)).await?;
        sb.wait_for("pv", "data", "/status/phase", "Bound").await?;
        for (node, step) in [(spot, "PowerCycle"), (keeper, "Replace")] {
            ask(sb, node, step).await?;
            let stalled = sb.wait_for_condition("noderepair", node, "Stalled", "True");
            stalled.await?;
            let repair = sb.get("noderepair", node).await?;
            let reason = &condition(&repair, "Stalled")["reason"];
            assert!(
                reason == "StepUnsupported" || reason == "HoldsData",
                "{reason}"
            );
            assert!(aws.calls("WRITE").is_empty() && is_restored(sb, node).await?);
            sb.delete("noderepair", node).await?;
            sb.wait_until_gone("noderepair", node).await?;
        }

        sb.apply(Workload::stateful_set("db", 1).prefer_node(spot))
            .await?;
        assert_eq!(sb.wait_for_pods("db", 1).await?, [spot.as_str()]);
        let (pod, old) = (sb.get("pod", "db-0").await?, machine(&aws, spot)?);
        old.partition();
        sb.wait_for_condition("node", spot, "Ready", "Unknown")
            .await?;
        let held = aws.inject(Fault::HangBefore.on("POST /TerminateInstances").times(1));
        ask(sb, spot, "Replace").await?;
        held.arrived().await?;
        aws.set_delay(Duration::from_hours(1));
        sb.operator()?.restart().await?;
        eventually("it is shutting down", async || {
            Ok(old.power_log() == [Delete])
        })
        .await?;
        consistently(Duration::from_secs(2), "nothing is released", async || {
            let node = sb.get("node", spot).await?;
            ensure!(!has_taint(&node, "node.kubernetes.io/out-of-service"));
            is_undisturbed(sb, &pod).await
        })
        .await?;
        aws.set_delay(Duration::ZERO);
        in_phase(sb, spot, "Succeeded").await?;
        assert_ne!(sb.wait_for_pods("db", 1).await?, [spot.as_str()]);
        assert!(aws.calls("POST /StopInstances").is_empty());
        settles_as(sb, &aws, &before).await
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn the_groups_health_checks_resume_while_a_repair_waits_after_its_reboot() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let aws = group(sb, 2, json!({"health": {"stableFor": "1h"}})).await?;
        let (machines, before) = (aws.machines(), aws.group());
        let reboot = async |machine: &Machine| {
            ask(sb, machine.name(), "Reboot").await?;
            eventually("the reboot is sent", async || {
                Ok(machine.power_log() == [Reboot])
            })
            .await
        };
        let resumes = async |machine: &Machine| {
            eventually("the group is as it began", async || {
                Ok(aws.group() == before)
            })
            .await?;
            let repair = sb.get("noderepair", machine.name()).await?;
            let outcome = &condition(&repair, "Succeeded")["status"];
            ensure!(outcome == "Unknown", "the repair has ended: {repair}");
            anyhow::Ok(())
        };

        // The new boot shows, and the node has yet to prove stable.
        reboot(&machines[0]).await?;
        resumes(&machines[0]).await?;

        // No boot shows, and the set is paused when the time is up.
        let patch = |spec| sb.patch("nodeset", "workers", json!({ "spec": spec }));
        patch(json!({"repair": {"rebootTimeout": "4s"}})).await?;
        machines[1].break_for_good();
        reboot(&machines[1]).await?;
        patch(json!({"paused": true})).await?;
        assert_eq!(aws.calls("POST /SuspendProcesses").len(), 2);
        resumes(&machines[1]).await
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn a_successor_in_another_zone_does_not_replace_the_last_node_of_a_zone_with_volumes()
-> Result<()> {
    let test = async |sb: &Sandbox| {
        let aws = Aws::start_in(sb, 2, &["eu-central-1a", "eu-central-1b"]).await?;
        apply_set(sb, json!({"limits": {"maxFailedLaunches": 1}})).await?;
        let (old, members, before) = (aws.machines().remove(1), aws.members(), aws.group());
        let mut volume = csi_volume("data");
        let zone = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["eu-central-1b"]});
        volume["items"][0]["spec"]["nodeAffinity"] =
            json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}});
        sb.apply(volume).await?;
        sb.wait_for("pv", "data", "/status/phase", "Bound").await?;

        ask(sb, old.name(), "Replace").await?;
        eventually("an instance is terminated", async || {
            Ok(aws.machines().iter().any(Machine::is_deleted))
        })
        .await?;
        ensure!(
            old.power_log().is_empty(),
            "the zone has lost its only node"
        );
        let status = sb.get("noderepair", old.name()).await?["status"].to_string();
        assert!(status.contains("eu-central-1b"), "{status}");
        eventually("the group is as it began", async || {
            Ok(aws.group() == before && aws.members() == members)
        })
        .await?;
        gives_reason(sb, old.name(), "LaunchesStopped").await?;
        assert_eq!(old.power_log(), []);
        Ok(())
    };
    Sandbox::builder().run(test).await
}

#[tokio::test]
async fn a_stock_k3s_node_is_rebooted_and_replaced() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let aws = group(sb, 1, json!({})).await?;
        let (old, before) = (aws.machines().remove(0), aws.group());
        is_rebooted_and_replaced(sb, old.name(), &old, &Aws::provider_id(old.name())).await?;
        assert_eq!(aws.machines().len(), 2);
        settles_as(sb, &aws, &before).await
    };
    Sandbox::builder()
        .control_plane(1)
        .stock_k3s()
        .run(test)
        .await
}

#[tokio::test]
async fn a_scheduled_event_becomes_planned_work_for_a_set_that_asks() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let aws = group(sb, 3, json!({})).await?;
        let (machines, date) = (aws.machines(), "2099-01-01T00:00:00.000Z");
        aws.schedule(
            machines[0].name(),
            "instance-retirement",
            "[Completed] The host is failing",
            date,
        );
        aws.schedule(machines[1].name(), "system-reboot", "Not asked for", date);
        aws.schedule(
            machines[2].name(),
            "instance-retirement",
            "The host is failing",
            date,
        );
        assert!(aws.calls("* /DescribeInstanceStatus").is_empty());

        let rule =
            json!({"type": "ScheduledRetirement", "statuses": ["True"], "steps": ["Replace"]});
        apply_set(sb, json!({"maintenance": {"conditions": [rule]}})).await?;
        let repair = in_phase(sb, machines[2].name(), "Succeeded").await?;
        assert_eq!(repair["spec"]["trigger"], "Maintenance");
        assert!(machines[2].is_deleted() && sb.list("noderepairs").await?.len() == 1);
        // One reading, of two pages.
        assert_eq!(aws.calls("* /DescribeInstanceStatus").len(), 2);
        Ok(())
    };
    Sandbox::builder().run(test).await
}
