//! The real `fence_ipmilan` and ipmitool, against OpenIPMI's `ipmi_sim`. Each BMC keeps its machine's
//! power in a file, which the simulated machine follows.

use std::fs;
use std::net::UdpSocket;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use noderepair_sandbox::{
    Machine, NodeSpec, PowerAction, Sandbox, consistently, eventually, has_taint,
};
use serde_json::json;
use tokio::process::{Child, Command};

use crate::install::{debian_packages, python_environment};
use crate::support::{apply_ready, in_phase, is_restored, manual, says, store_secret, workers};

const NODES: [&str; 3] = ["worker-1", "worker-2", "worker-3"];
const PASSWORD: &str = "it's$(no);x";
const PACKAGES: [&str; 6] = [
    "fence-agents",
    "ipmitool",
    "openipmi",
    "libopenipmi0",
    "libfreeipmi17",
    "libpopt0",
];

fn script(path: &Path, text: &str) -> Result<()> {
    fs::write(path, format!("#!/bin/sh\n{text}\n"))?;
    Ok(fs::set_permissions(
        path,
        fs::Permissions::from_mode(0o755),
    )?)
}

fn libraries(root: &Path) -> String {
    format!(
        "{}/usr/lib/{}-linux-gnu",
        root.display(),
        std::env::consts::ARCH
    )
}

/// A `PATH` with the agent. Its wrapper only tells it where the unpacked packages are.
fn install_agent(sb: &Sandbox, root: &Path) -> Result<String> {
    let python = python_environment("fence", &["pexpect==4.9.0", "pycurl==7.45.7"])?.join("python");
    let (folder, libraries, root) = (sb.folder().display(), libraries(root), root.display());
    let text = format!(
        "export PYTHONPATH='{root}/usr/share/fence' LD_LIBRARY_PATH='{libraries}'\n\
         {{ cat; echo 'ipmitool_path={root}/usr/bin/ipmitool'; }} | '{}' '{root}/usr/sbin/fence_ipmilan' \"$@\"",
        python.display()
    );
    script(&sb.folder().join("fence_ipmilan"), &text)?;
    Ok(format!("{folder}:/usr/bin:/bin"))
}

struct Bmc {
    _process: Child,
    folder: PathBuf,
    port: u16,
    machine: Machine,
}

impl Bmc {
    fn start(sb: &Sandbox, root: &Path, node: &str) -> Result<Self> {
        let (folder, port) = (
            sb.folder().join(node),
            UdpSocket::bind("127.0.0.1:0")?.local_addr()?.port(),
        );
        fs::create_dir_all(folder.join("state"))?;
        fs::write(folder.join("power"), "1")?;
        script(
            &folder.join("chassis"),
            r#"case "$1 $2" in
"get power") echo "power:$(cat power)" ;;
"set power") echo "$3" >>log; [ -e stuck ] || { printf %s "$3" >new; mv new power; } ;;
esac"#,
        )?;
        let lan = format!(
            "name \"{node}\"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 {port}\npriv_limit admin\nallowed_auths_admin md5\n\
             guid {port:032}\nendlan\nchassis_control \"./chassis\"\nuser 2 true \"admin\" \"{PASSWORD}\" admin 10 md5\n"
        );
        fs::write(folder.join("lan.conf"), lan)?;
        fs::write(
            folder.join("sim.emu"),
            "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 1 1 1 0x9f 1 1\nmc_enable 0x20\n",
        )?;
        let process = Command::new(root.join("usr/bin/ipmi_sim"))
            .args(["-c", "lan.conf", "-f", "sim.emu", "-s", "state", "-n"])
            .env("LD_LIBRARY_PATH", libraries(root))
            .current_dir(&folder)
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self {
            _process: process,
            folder,
            port,
            machine: sb.machine(node)?,
        })
    }

    /// What it was told to set its power to.
    fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log"))
            .unwrap_or_default()
            .replace('\n', "")
    }

    fn pass_power_on(&self) {
        let is_on = fs::read_to_string(self.folder.join("power")).is_ok_and(|it| it == "1");
        if is_on != self.machine.is_on() {
            self.machine.power(if is_on {
                PowerAction::PowerOn
            } else {
                PowerAction::PowerOff
            });
        }
    }
}

async fn repairs(sb: &Sandbox, bmcs: &[Bmc]) -> Result<()> {
    let options = json!({"ip": "127.0.0.1", "username": "admin", "password": PASSWORD, "lanplus": true, "cipher": 3, "power_timeout": 3});
    let mut agents = json!({"defaults": {"agent": "fence_ipmilan", "options": options}});
    for bmc in bmcs {
        agents["nodes"][bmc.machine.name()] = json!({"options": {"ipport": bmc.port}});
    }
    agents["nodes"]["worker-3"]["options"]["password"] = json!("not-the-password");
    store_secret(sb, "agents", json!({"agents.yaml": agents.to_string()})).await?;
    let provider = json!({"hetzner": null, "fenceAgent": {"secretRef": {"name": "agents"}}});
    apply_ready(sb, workers(json!({"provider": provider, "template": null}))).await?;

    bmcs[0].machine.hang();
    in_phase(sb, "worker-1", "Succeeded").await?;
    assert_eq!(bmcs[0].log(), "01");

    fs::write(bmcs[1].folder.join("stuck"), "")?;
    sb.apply(manual("worker-2", json!({"steps": ["PowerCycle"]})))
        .await?;
    eventually("the agent gives up", async || {
        Ok(sb
            .operator()?
            .log()
            .contains("Timed out waiting to power OFF"))
    })
    .await?;
    consistently(Duration::from_secs(5), "no release", async || {
        ensure!(!has_taint(
            &sb.get("node", "worker-2").await?,
            "node.kubernetes.io/out-of-service"
        ));
        Ok(())
    })
    .await?;
    fs::remove_file(bmcs[1].folder.join("stuck"))?;
    in_phase(sb, "worker-2", "Succeeded").await?;
    assert!(bmcs[1].log().ends_with("001") && is_restored(sb, "worker-2").await?);

    sb.apply(manual("worker-3", json!({"steps": ["Remove"]})))
        .await?;
    says(sb, "worker-3", "ProviderUnavailable", "Unable to").await?;
    agents["nodes"]["worker-3"]["options"]["password"] = json!(PASSWORD);
    store_secret(sb, "agents", json!({"agents.yaml": agents.to_string()})).await?;
    in_phase(sb, "worker-3", "Succeeded").await?;
    assert!(bmcs[2].log() == "0" && sb.find("node", "worker-3").await?.is_none());
    let log = sb.operator()?.log();
    assert!(!log.contains("$(no)") && !log.contains("not-the-password"));
    Ok(())
}

#[tokio::test]
async fn machines_are_rebooted_and_removed_and_stuck_power_releases_nothing() -> Result<()> {
    let root = debian_packages("ipmi", &PACKAGES)?;
    let test = async |sb: &Sandbox| {
        let bmcs = NODES
            .into_iter()
            .map(|it| Bmc::start(sb, &root, it))
            .collect::<Result<Vec<_>>>()?;
        sb.operator()?
            .restart_with_path(&install_agent(sb, &root)?)
            .await?;
        let wiring = async {
            loop {
                bmcs.iter().for_each(Bmc::pass_power_on);
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            outcome = repairs(sb, &bmcs) => outcome,
            outcome = wiring => outcome,
        }
    };
    let nodes = NODES.map(|name| NodeSpec::worker(name).without_provider_id());
    nodes
        .into_iter()
        .fold(Sandbox::builder(), |it, node| it.node(node))
        .run(test)
        .await
}
