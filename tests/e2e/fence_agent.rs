//! Fence agents, with a script in the agent's place. `tests/clouds/ipmi.rs` has the real one.

use anyhow::Result;
use noderepair_sandbox::PowerAction::{PowerOff, PowerOn};
use noderepair_sandbox::{Fault, FenceDevice, Sandbox};
use serde_json::json;

use crate::cli::says;
use crate::drain::{ask, side_by_side};
use crate::redfish::bare_metal;
use crate::support::{apply_ready, gives_reason, in_phase, is_restored, store_secret};

#[tokio::test]
async fn a_reboot_is_off_status_and_on_through_a_crash_and_a_cancel() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let (device, operator) = (FenceDevice::start(sb.cloud().machines())?, sb.operator()?);
        store_secret(sb, "agents", json!({"agents.yaml": device.agents()})).await?;
        let provider = json!({"hetzner": null, "fenceAgent": {"secretRef": {"name": "agents"}}});
        let set = side_by_side(json!({"provider": provider, "template": null}));
        sb.apply(&set).await?;
        let unready = sb
            .wait_for_condition("nodeset", "workers", "Ready", "False")
            .await?;
        assert!(
            unready.to_string().contains("image.fenceAgents"),
            "{unready}"
        );
        operator.restart_with_path(FenceDevice::PATH).await?;
        apply_ready(sb, set).await?;
        says(sb, "check", 0, &["each of its 3 nodes has a machine"]).await?;

        let hung = sb.machine("worker-1")?;
        let off = device.inject(Fault::HangAfter.on("POST /off").times(1));
        hung.hang();
        off.arrived().await?;
        operator.kill();
        off.clear();
        operator.start().await?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(hung.power_log(), [PowerOff, PowerOn]);

        let live = sb.machine("worker-2")?;
        let off = device.inject(Fault::HangAfter.on("POST /off").times(1));
        ask(sb, "worker-2", "Reboot").await?;
        off.arrived().await?;
        let silence = device.inject(Fault::Error(500, "no session").on("POST /status"));
        off.clear();
        let message = gives_reason(sb, "worker-2", "ProviderUnavailable").await?;
        assert!(message.contains("no session") && !live.is_on(), "{message}");
        sb.delete("noderepair", "worker-2").await?;
        silence.clear();
        sb.wait_until_gone("noderepair", "worker-2").await?;
        assert_eq!(live.power_log(), [PowerOff, PowerOn]);
        assert!(is_restored(sb, "worker-2").await?);
        assert!(!operator.log().contains(device.password()));
        Ok(())
    };
    bare_metal().run(test).await
}
