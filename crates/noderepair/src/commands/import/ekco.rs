//! ekco's `config.yaml`.

use anyhow::{Result, ensure};
use noderepair_api::Duration;
use serde_json::json;

use super::{Import, Role, Settings, condition};

/// Any of these marks a config as ekco's.
pub const KEYS: [&str; 6] = [
    "node_unreachable_toleration",
    "purge_dead_nodes",
    "clear_dead_nodes",
    "min_ready_master_nodes",
    "min_ready_worker_nodes",
    "maintain_rook_storage_nodes",
];

pub fn convert(mut config: Settings, import: &mut Import) -> Result<()> {
    let toleration = config.duration("node_unreachable_toleration", Duration::minutes(60))?;
    let purges = config.flag("purge_dead_nodes", false)?;
    let clears = config.flag("clear_dead_nodes", false)?;
    let keeps_rook = config.flag("maintain_rook_storage_nodes", false)?;

    let mut spec = json!({
        "health": {"conditions": [condition("Ready", &["Unknown".into()], toleration)?]},
        "repair": {"steps": [if purges { "Remove" } else { "Drain" }]},
    });
    if purges {
        import.note("Remove waits until the machine is known to be off. Add a provider, or confirm that each machine is off with assumePoweredOff.");
    } else if clears {
        import.dropped.push("clear_dead_nodes (pods are force-deleted only after a fence; add a provider and the step PowerCycle)".into());
    } else {
        spec["health"]["openRepairs"] = json!(false);
        import.note(
            "this ekco neither purges nor clears dead nodes, so health.openRepairs is false.",
        );
    }
    if keeps_rook {
        spec["cleanup"] = json!({"ceph": "Purge"});
        import.dropped.push("maintain_rook_storage_nodes, in part (OSDs are purged, but nodes are not added and pools are not scaled)".into());
    }
    for (role, key, default) in [
        (Role::ControlPlane, "min_ready_master_nodes", 2),
        (Role::Worker, "min_ready_worker_nodes", 0),
    ] {
        let least: u32 = config.parsed(key, "a count")?.unwrap_or(default);
        ensure!(least <= 1_000_000, "{key} must be at most 1000000");
        spec["limits"] = json!({"minReady": least});
        import.add_role(role, spec.clone())?;
    }
    import.dropped.extend(config.rest());
    Ok(())
}
