//! Whole repairs against moto's EC2 and Auto Scaling.

mod moto;

use anyhow::Result;
use noderepair_sandbox::{Aws, Sandbox, eventually};
use serde_json::json;

use self::moto::{Moto, between};
use crate::support::{apply_ready, in_phase, manual, workers};

/// What moto says of the group's capacity, tags and suspended processes.
async fn settings(moto: &Moto) -> Result<Vec<String>> {
    let reply = moto.scaling("DescribeAutoScalingGroups", "").await?;
    let fields = ["<DesiredCapacity>", "<Key>", "<ProcessName>"].into_iter();
    let values = fields.flat_map(|start| between(&reply, start, "<"));
    let mut values: Vec<_> = values.map(String::from).collect();
    values.sort();
    Ok(values)
}

#[tokio::test]
async fn instances_are_restarted_and_replaced_and_their_group_ends_as_it_began() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let (_server, moto) = moto::start(sb).await?;
        let first = moto.instances("running").await?;
        for node in &first {
            sb.wait_for_condition("node", node, "Ready", "True").await?;
        }
        let mut set = workers(json!({"template": null, "limits": {"maxUnhealthy": "100%"}}));
        set["spec"]["provider"] = Aws::provider();
        set["spec"]["health"]["conditions"] =
            json!([{"type": "KernelDeadlock", "statuses": ["True"]}]);
        apply_ready(sb, set).await?;
        let before = settings(&moto).await?;
        let ask = async |node: &str, step: &str| {
            let spec = json!({"nodeName": node, "steps": [step]});
            sb.apply(manual(&format!("{node}-{}", step.to_lowercase()), spec))
                .await
        };
        let succeeds = async |node: &str| {
            let repair = in_phase(sb, node, "Succeeded").await?;
            assert_eq!(settings(&moto).await?, before);
            let name = repair["metadata"]["name"].as_str().unwrap_or_default();
            sb.delete("noderepair", name).await?;
            sb.wait_until_gone("noderepair", name).await
        };

        // The partition holds each repair open until its suspension has been seen.
        let (node, machine) = (&first[0], sb.machine(&first[0])?);
        for (step, boots) in [("Reboot", 2), ("PowerCycle", 3)] {
            machine.partition();
            ask(node, step).await?;
            eventually("it boots", async || Ok(machine.boots() == boots)).await?;
            let suspended = settings(&moto).await?;
            for expected in [
                "HealthCheck",
                "ReplaceUnhealthy",
                &format!("noderepair.dev/sheltered/{node}"),
            ] {
                assert!(suspended.iter().any(|it| it == expected), "{suspended:?}");
            }
            machine.heal();
            succeeds(node).await?;
        }

        ask(node, "Replace").await?;
        succeeds(node).await?;
        assert_eq!(moto.instances("terminated").await?, first[..1]);

        // This one is dead, and gives up on a reboot first, so its suspension outlasts its membership.
        let dead = &first[1];
        sb.patch(
            "nodeset",
            "workers",
            json!({"spec": {"repair": {"rebootTimeout": "2s"}}}),
        )
        .await?;
        sb.machine(dead)?.break_for_good();
        sb.wait_for_condition("node", dead, "Ready", "Unknown")
            .await?;
        let conditions = json!([{"type": "Ready", "statuses": ["Unknown"], "for": "1s"}]);
        sb.patch(
            "nodeset",
            "workers",
            json!({"spec": {"health": {"conditions": conditions}}}),
        )
        .await?;
        succeeds(dead).await?;
        assert_eq!(moto.instances("terminated").await?, first);

        let mut nodes = sb.list("nodes").await?;
        nodes.sort_by_key(|node| node["metadata"]["name"].to_string());
        let names: Vec<_> = nodes.iter().map(|node| &node["metadata"]["name"]).collect();
        assert_eq!(json!(names), json!(moto.instances("running").await?));
        assert_eq!(names.len(), 2);
        Ok(())
    };
    Sandbox::builder().run(test).await
}
