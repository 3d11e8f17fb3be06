//! Redfish against sushy-tools. Its systems run nothing, so the test boots the simulated machines.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::{NodeSpec, PowerAction, Sandbox, eventually};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::install::python_environment;
use crate::support::{apply_ready, in_phase, is_restored, manual, store_secret, workers};

const NODES: [&str; 3] = ["worker-1", "worker-2", "worker-3"];
const PASSWORD: &str = "not-a-real-password";

fn uuid(node: &str) -> String {
    node.replace("worker-", "00000000-0000-0000-0000-00000000000")
}

struct Sushy {
    _process: Child,
    address: String,
    certificate: String,
    log: PathBuf,
    client: reqwest::Client,
}

impl Sushy {
    async fn start(sb: &Sandbox) -> Result<Self> {
        let programs = python_environment("sushy", &["sushy-tools==2.2.0"])?;
        let folder = sb.folder().join("sushy");
        fs::create_dir(&folder)?;
        let write = |name: &str, text: &str| {
            let path = folder.join(name);
            fs::write(&path, text).map(|()| json!(path))
        };
        let hashing = format!(
            "import bcrypt; print(bcrypt.hashpw(b'{PASSWORD}', bcrypt.gensalt(4)).decode())"
        );
        let hash = Command::new(programs.join("python"))
            .args(["-c", &hashing])
            .output()
            .await?;
        ensure!(hash.status.success(), "{hash:?}");
        let users = format!("admin:{}", String::from_utf8(hash.stdout)?);
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let certificate = identity.cert.pem();
        let systems = NODES
            .map(|node| json!({"uuid": uuid(node), "name": node, "power_state": "On", "nics": []}));
        let settings = [
            ("LISTEN_IP", json!("127.0.0.1")),
            ("LISTEN_PORT", json!(0)),
            ("STATE_DIR", json!(folder.join("state"))),
            ("AUTH_FILE", write("users", &users)?),
            ("SSL_CERT", write("tls.crt", &certificate)?),
            (
                "SSL_KEY",
                write("tls.key", &identity.signing_key.serialize_pem())?,
            ),
            ("FAKE_SYSTEMS", json!(systems)),
        ];
        let settings = settings.map(|(key, value)| format!("SUSHY_EMULATOR_{key} = {value}\n"));
        write("settings.py", &settings.concat())?;

        let log = folder.join("log");
        let output = File::create(&log)?;
        let process = Command::new(programs.join("sushy-emulator"))
            .args(["--fake", "--config"])
            .arg(folder.join("settings.py"))
            .stdout(output.try_clone()?)
            .stderr(output)
            .kill_on_drop(true)
            .spawn()?;
        let address = eventually("sushy-tools listens", async || {
            let text = fs::read_to_string(&log)?;
            let mut words = text.split_whitespace();
            let address = words.find(|word| word.starts_with("https://127.0.0.1:"));
            Ok(Some(address.with_context(|| text.clone())?.to_owned()))
        })
        .await?;
        let roots = [reqwest::Certificate::from_pem(certificate.as_bytes())?];
        let client = reqwest::Client::builder().no_proxy().tls_certs_only(roots);
        Ok(Self {
            _process: process,
            address,
            certificate,
            log,
            client: client.build()?,
        })
    }

    async fn power_state(&self, node: &str) -> Result<Value> {
        let url = format!("{}/redfish/v1/Systems/{}", self.address, uuid(node));
        let request = self.client.get(url).basic_auth("admin", Some(PASSWORD));
        let system: Value = request.send().await?.error_for_status()?.json().await?;
        Ok(system["PowerState"].clone())
    }

    /// How many reset actions the node's system has been sent.
    fn resets(&self, node: &str) -> Result<usize> {
        let request = format!("POST /redfish/v1/Systems/{}/Actions/", uuid(node));
        Ok(fs::read_to_string(&self.log)?.matches(&request).count())
    }

    /// Boots the node's machine once its system has had this many resets, and is on after them.
    async fn boot_after(&self, sb: &Sandbox, node: &str, resets: usize) -> Result<()> {
        eventually(&format!("{node} is on after {resets} resets"), async || {
            Ok(self.resets(node)? >= resets && self.power_state(node).await? == "On")
        })
        .await?;
        sb.machine(node)?.power(PowerAction::Reset);
        in_phase(sb, node, "Succeeded").await?;
        ensure!(self.resets(node)? == resets && is_restored(sb, node).await?);
        Ok(())
    }
}

#[tokio::test]
async fn systems_are_reset_power_cycled_and_removed() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let sushy = Sushy::start(sb).await?;
        let bmcs = json!({
            "defaults": {"address": sushy.address, "username": "admin", "password": PASSWORD, "ca": sushy.certificate},
            "nodes": {
                "worker-1": {"uuid": uuid("worker-1")},
                "worker-2": {"uuid": uuid("worker-2"), "system": uuid("worker-2")},
                "worker-3": {"uuid": uuid("worker-3"), "system": uuid("worker-3")},
            },
        });
        store_secret(sb, "bmcs", json!({"bmcs.yaml": bmcs.to_string()})).await?;
        let set = workers(json!({
            "provider": {"hetzner": null, "redfish": {"secretRef": {"name": "bmcs"}}},
            "template": null,
        }));
        apply_ready(sb, set).await?;

        sb.machine("worker-1")?.hang();
        sushy.boot_after(sb, "worker-1", 1).await?;

        sb.apply(manual("worker-2", json!({"steps": ["PowerCycle"]})))
            .await?;
        sushy.boot_after(sb, "worker-2", 2).await?;

        sb.apply(manual("worker-3", json!({"steps": ["Remove"]})))
            .await?;
        eventually("worker-3 is told to stop", async || {
            Ok(sushy.resets("worker-3")? > 0)
        })
        .await?;
        sb.machine("worker-3")?.power(PowerAction::PowerOff);
        sb.wait_until_gone("node", "worker-3").await?;
        // The change takes up to 11 seconds, which the Node's deletion must have waited for.
        assert_eq!(sushy.power_state("worker-3").await?, "Off");
        in_phase(sb, "worker-3", "Succeeded").await?;
        assert_eq!(sushy.resets("worker-3")?, 1);
        assert_eq!(sushy.power_state("worker-1").await?, "On");
        Ok(())
    };
    let nodes = NODES.map(|name| NodeSpec::worker(name).without_provider_id());
    let builder = nodes
        .into_iter()
        .fold(Sandbox::builder(), |it, node| it.node(node));
    builder.run(test).await
}
