//! The built binary against a real Ceph. `tests/ceph/run` installs Ceph and runs these.

#[path = "../e2e/support.rs"]
#[allow(unused, reason = "shared with the end-to-end tests")]
mod support;

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_sandbox::{PowerAction, Rook, Sandbox, consistently, eventually, eventually_within};
use serde_json::json;

use crate::support::{
    apply_ready, example_hook, gives_reason, in_phase, manual, repairs_of, workers,
};

const OBJECTS: u32 = 24;
const PLACEMENT_GROUPS: u32 = 16;
const RECOVERY: Duration = Duration::from_secs(300);

/// OSDs on these nodes, and a clean pool with this many copies of each object.
async fn cluster<'a>(sb: &'a Sandbox, nodes: &[&str], copies: u32) -> Result<Rook<'a>> {
    let rook = Rook::with_real_ceph(sb).await?;
    rook.ceph(&format!("config set global osd_pool_default_size {copies}"))
        .await?;
    for node in nodes {
        rook.add_osd(node).await?;
    }
    rook.add_toolbox("worker-3").await?;
    rook.ceph(&format!("osd pool create data {PLACEMENT_GROUPS}"))
        .await?;
    assert_eq!(rook.ceph("osd pool get data size").await?["size"], copies);
    for index in 0..OBJECTS {
        std::fs::write(sb.folder().join("object"), content(index))?;
        rook.rados(&["-p", "data", "put", &format!("object-{index}"), "object"])
            .await?;
    }
    await_clean(&rook).await?;
    let policy = json!({"repair": {"steps": ["Replace"]}, "cleanup": {"ceph": "Purge"}});
    apply_ready(sb, workers(policy)).await?;
    Ok(rook)
}

fn content(index: u32) -> Vec<u8> {
    format!("object {index}\n").repeat(4096).into()
}

async fn await_clean(rook: &Rook<'_>) -> Result<()> {
    eventually_within(RECOVERY, "every placement group to be clean", async || {
        let map = &rook.ceph("status").await?["pgmap"];
        let clean = json!([{"state_name": "active+clean", "count": map["num_pgs"]}]);
        ensure!(
            map["num_objects"].as_u64() >= Some(OBJECTS.into()) && map["pgs_by_state"] == clean,
            "{map}"
        );
        Ok(())
    })
    .await
}

async fn read_back(rook: &Rook<'_>) -> Result<()> {
    for index in 0..OBJECTS {
        let name = format!("object-{index}");
        ensure!(
            rook.rados(&["-p", "data", "get", &name, "-"]).await? == content(index),
            "{name} differs"
        );
    }
    println!("All {OBJECTS} objects read back.");
    Ok(())
}

/// Kills worker-1, and returns its replacement once Ceph has objected to the purge.
async fn kill_first(sb: &Sandbox) -> Result<String> {
    let machine = sb.machine("worker-1")?;
    machine.break_for_good();
    machine.power(PowerAction::PowerOff);
    let message = eventually_within(RECOVERY, "Ceph to object", async || {
        let message = gives_reason(sb, "worker-1", "CephNotSafeToDestroy").await?;
        Ok(message.contains("does not call").then_some(message))
    })
    .await?;
    println!("{message}");
    eventually("the replacement to join", async || {
        let repairs = repairs_of(sb, "worker-1").await?;
        let launched = |repair: &serde_json::Value| {
            repair["status"]["launches"][0]["nodeName"]
                .as_str()
                .map(String::from)
        };
        Ok(repairs.iter().find_map(launched))
    })
    .await
}

#[tokio::test]
async fn a_dead_host_is_purged_and_every_object_survives() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let rook = cluster(sb, &["worker-1", "worker-1", "worker-2", "worker-3"], 3).await?;
            let replacement = kill_first(sb).await?;
            assert!(rook.commands("osd purge").is_empty());

            rook.add_osd(&replacement).await?;
            eventually_within(RECOVERY, "the purge", async || {
                in_phase(sb, "worker-1", "Succeeded").await.map(drop)
            })
            .await?;
            assert_eq!(rook.osd_ids().await?, [2, 3, 4]);
            assert_eq!(
                rook.crush_hosts().await?,
                ["worker-2", "worker-3", &replacement]
            );
            assert_eq!(
                rook.storage_nodes().await?,
                ["worker-2", "worker-3", &replacement]
            );
            assert!(!rook.is_deployed(0).await? && !rook.is_deployed(1).await?);
            assert!(sb.machine("worker-1")?.is_deleted());
            await_clean(&rook).await?;
            read_back(&rook).await?;

            // With three copies again, one host may stop, and a second may not.
            sb.apply(manual("worker-2", json!({"steps": ["Drain"]})))
                .await?;
            in_phase(sb, "worker-2", "Drained").await?;
            sb.apply(manual(&replacement, json!({"steps": ["Drain"]})))
                .await?;
            let message = gives_reason(sb, &replacement, "CephNotOkToStop").await?;
            println!("{message}");
            assert!(message.contains("without osd.4"), "{message}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_last_copy_is_never_purged() -> Result<()> {
    Sandbox::builder()
        .workers(4)
        .run(async |sb| {
            let rook = cluster(sb, &["worker-1", "worker-2", "worker-3"], 1).await?;
            rook.add_monitor("a", "worker-4").await?;
            for (node, words) in [
                ("worker-1", "without osd.0"),
                ("worker-4", "0 of 1 monitors"),
            ] {
                sb.apply(manual(node, json!({"steps": ["Drain"]}))).await?;
                let message = gives_reason(sb, node, "CephNotOkToStop").await?;
                println!("{message}");
                assert!(message.contains(words), "{message}");
                sb.delete("noderepair", node).await?;
                sb.wait_until_gone("noderepair", node).await?;
            }

            let replacement = kill_first(sb).await?;
            rook.add_osd(&replacement).await?;
            let machine = sb.machine("worker-1")?;
            let asked = rook.commands("osd safe-to-destroy").len();
            let untouched =
                async || Ok(rook.commands("osd purge").is_empty() && !machine.is_deleted());
            consistently(Duration::from_secs(30), "nothing is purged", untouched).await?;
            eventually("Ceph to be asked again", async || {
                Ok(rook.commands("osd safe-to-destroy").len() > asked)
            })
            .await?;
            assert!(untouched().await? && rook.is_deployed(0).await?);

            // A person starts the OSD from the disk that was kept.
            rook.keep_running(0, true);
            await_clean(&rook).await?;
            read_back(&rook).await
        })
        .await
}

#[tokio::test]
async fn the_example_hooks_set_and_unset_noout_for_one_host() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let rook = Rook::with_real_ceph(sb).await?;
        rook.add_osd("worker-1").await?;
        eventually("the host to be in the CRUSH map", async || {
            Ok(rook.crush_hosts().await? == ["worker-1"])
        })
        .await?;
        // Stands in for `kubectl -n rook-ceph exec deploy/rook-ceph-tools --`.
        let kubectl = sb.folder().join("kubectl");
        std::fs::write(&kubectl, "#!/bin/sh\nshift 5\nexec \"$@\"\n")?;
        std::fs::set_permissions(&kubectl, std::fs::Permissions::from_mode(0o755))?;
        let flagged = json!({"worker-1": ["noout"]});
        for (hook, node, step, expected) in [
            ("set-noout", "worker-2", "Reboot", &json!({})),
            ("set-noout", "worker-1", "Reboot", &flagged),
            ("unset-noout", "worker-1", "Reboot", &json!({})),
            ("set-noout", "worker-1", "Reboot", &flagged),
            ("set-noout", "worker-1", "Replace", &json!({})),
        ] {
            let mut script = example_hook("hook-noout.yaml", hook, node, step)?;
            script
                .env("PATH", format!("{}:/usr/bin:/bin", sb.folder().display()))
                .env("CEPH_CONF", sb.folder().join("ceph/ceph.conf"));
            ensure!(script.status().await?.success(), "{hook} for {node}");
            let flags = &rook.ceph("osd dump").await?["crush_node_flags"];
            ensure!(flags == expected, "{hook} for a {step} of {node}: {flags}");
        }
        Ok(())
    };
    Sandbox::builder()
        .workers(2)
        .without_operator()
        .run(test)
        .await
}
