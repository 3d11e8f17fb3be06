//! Proxmox against fakepve. Its VMs run nothing, so the test boots the simulated machines.

use std::fs;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::{Machine, NodeSpec, PowerAction, Sandbox, eventually};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::Mutex;

use crate::install::python_environment;
use crate::support::{apply_ready, in_phase, manual, says, store_secret, workers};

struct FakePve(Mutex<(Child, Lines<BufReader<ChildStdout>>)>);

impl FakePve {
    /// The machines are the VMs from 100 on. The second is on a host of its own.
    async fn start(sb: &Sandbox, machines: &[Machine]) -> Result<Self> {
        let programs =
            python_environment("fakepve", &["fakepve[crypto]==0.5.0", "pycdlib==1.14.0"])?;
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let files = ["pve.crt", "pve.key"].map(|it| sb.folder().join(it));
        fs::write(&files[0], identity.cert.pem())?;
        fs::write(&files[1], identity.signing_key.serialize_pem())?;
        let vms = (100..).zip(machines).map(|(vmid, it)| {
            let (host, config) = (if vmid == 101 { "pve2" } else { "pve1" }, json!({"smbios1": format!("uuid={}", it.system_uuid())}));
            json!({"vmid": vmid, "name": it.name(), "node": host, "status": "running", "config": config})
        });
        let vms: Value = vms
            .chain([json!({"vmid": 9000, "name": "node", "template": true})])
            .collect();
        let mut process = Command::new(programs.join("python"))
            .arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/clouds/proxmox/serve.py"
            ))
            .args(files)
            .arg(vms.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut lines = BufReader::new(process.stdout.take().context("no output")?).lines();
        let endpoint = format!(
            "https://127.0.0.1:{}",
            lines.next_line().await?.context("fakepve did not start")?
        );
        store_secret(sb, "pve", json!({"endpoint": endpoint, "token": "root@pam!test=not-a-real-secret", "ca.crt": identity.cert.pem()})).await?;
        Ok(Self(Mutex::new((process, lines))))
    }

    /// Returns its state after the command.
    async fn tell(&self, command: Value) -> Result<Value> {
        let (process, lines) = &mut *self.0.lock().await;
        process
            .stdin
            .as_mut()
            .context("no input")?
            .write_all(format!("{command}\n").as_bytes())
            .await?;
        Ok(serde_json::from_str(
            &lines.next_line().await?.context("fakepve has ended")?,
        )?)
    }

    async fn has_run(&self, task: &str, vmid: &str) -> Result<()> {
        eventually(&format!("{task} of {vmid}"), async || {
            let tasks = &self.tell(json!({})).await?["tasks"];
            ensure!(
                tasks
                    .as_array()
                    .is_some_and(|it| it.contains(&json!([task, vmid]))),
                "{tasks}"
            );
            Ok(())
        })
        .await
    }
}

#[tokio::test]
async fn vms_are_reset_power_cycled_under_ha_and_replaced() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let machines = sb.cloud().machines();
        let pve = FakePve::start(sb, &machines).await?;
        let provider = json!({"hetzner": null, "proxmox": {"secretRef": {"name": "pve"}, "server": {"template": "node"}}});
        apply_ready(
            sb,
            workers(json!({"provider": provider, "template": {"locations": ["pve1"]}})),
        )
        .await?;

        pve.tell(json!({"vmid": 100, "set": {"lock": "backup"}}))
            .await?;
        machines[0].hang();
        says(sb, "worker-1", "ProviderRefused", "locked (backup)").await?;
        pve.tell(json!({"vmid": 100, "set": {"lock": null}}))
            .await?;
        pve.has_run("qmreset", "100").await?;
        machines[0].power(PowerAction::Reset);
        in_phase(sb, "worker-1", "Succeeded").await?;

        pve.tell(json!({"vmid": 101, "set": {"ha_state": "started"}, "offline": true}))
            .await?;
        sb.apply(manual("worker-2", json!({"steps": ["PowerCycle"]})))
            .await?;
        says(
            sb,
            "worker-2",
            "ProviderUnavailable",
            "host pve2 does not answer",
        )
        .await?;
        pve.tell(json!({"offline": false})).await?;
        pve.has_run("hastop", "101").await?;
        pve.has_run("hastart", "101").await?;
        machines[1].power(PowerAction::Reset);
        in_phase(sb, "worker-2", "Succeeded").await?;

        sb.apply(manual("worker-3", json!({"steps": ["Replace"]})))
            .await?;
        let state = eventually("a clone runs", async || {
            Ok(Some(pve.tell(json!({})).await?).filter(|it| it["vms"][4]["status"] == "running"))
        })
        .await?;
        let (config, upload) = (&state["vms"][4]["config"], &state["upload"]);
        let text = |it: &Value| it.as_str().unwrap_or_default().to_owned();
        let name = text(&config["name"]);
        assert_eq!(upload["label"], "CIDATA");
        assert!(
            text(&upload["user-data"]).contains("kubeadm")
                && text(&upload["meta-data"]).contains(&name)
        );
        assert!(
            text(&config["ide2"]).starts_with(&format!("local:iso/noderepair-{name}.iso")),
            "{config}"
        );
        let uuid = text(&config["smbios1"]).replace("uuid=", "");
        sb.add_node(
            NodeSpec::new(&name)
                .without_provider_id()
                .system_uuid(&uuid),
        )
        .await?;
        pve.has_run("qmstop", "102").await?;
        machines[2].power(PowerAction::PowerOff);
        in_phase(sb, "worker-3", "Succeeded").await?;
        pve.has_run("qmdestroy", "102").await?;
        let state = pve.tell(json!({})).await?;
        assert!(
            state["images"] == json!([])
                && text(&state["vms"][3]["config"]["ide2"]).starts_with("none"),
            "{state}"
        );
        Ok(())
    };
    Sandbox::builder()
        .node(NodeSpec::worker("worker-1").provider_id("proxmox://lab/100"))
        .node(NodeSpec::worker("worker-2").without_provider_id())
        .node(NodeSpec::worker("worker-3").without_provider_id())
        .run(test)
        .await
}
