//! A real Ceph on the sandbox's loopback address.
//!
//! Its OSDs keep their data in memory. So a loss of power freezes them: their peers meet the same
//! silence, and their data is still there when the power returns.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::process::Signal;

use super::toolbox::Output;
use super::{osd_deployment, random_uuid};
use crate::host::process::{Daemon, Supervisor};
use crate::wait::TIMEOUT;

pub const MONITOR: &str = "a";
const MONITOR_PORT: u16 = 13300;

pub struct RealCeph {
    /// By the name of the Deployment.
    osds: Mutex<BTreeMap<String, Daemon>>,
    services: Vec<Daemon>,
    folder: PathBuf,
    /// Weak, so that no background task keeps the sandbox's processes alive.
    supervisor: std::sync::Weak<Supervisor>,
}

impl RealCeph {
    pub async fn start(supervisor: Arc<Supervisor>, host: Ipv4Addr) -> Result<Self> {
        let folder = supervisor.folder().join("ceph");
        for name in ["run", "mon.a", "mgr.x"] {
            fs::create_dir_all(folder.join(name))?;
        }
        let (fsid, address) = (random_uuid(), format!("[v2:{host}:{MONITOR_PORT}]"));
        fs::write(
            folder.join("ceph.conf"),
            configuration(&folder, &fsid, &address, host),
        )?;
        let mut ceph = Self {
            osds: Mutex::default(),
            services: Vec::new(),
            folder,
            supervisor: Arc::downgrade(&supervisor),
        };
        let arguments = [
            "--create", "--fsid", &fsid, "--addv", MONITOR, &address, "monmap",
        ];
        ceph.run("monmaptool", &arguments).await?.success()?;
        ceph.run("ceph-mon", &["--mkfs", "-i", MONITOR, "--monmap", "monmap"])
            .await?
            .success()?;
        for (program, id) in [("ceph-mon", MONITOR), ("ceph-mgr", "x")] {
            let daemon = ceph.daemon(program, id, &[], None)?;
            daemon.start()?;
            ceph.services.push(daemon);
        }
        Ok(ceph)
    }

    /// Prepares an OSD. It starts with its pod.
    pub async fn add_osd(&self, uuid: &str, node: &str, host: &str) -> Result<u32> {
        let output = self.run("ceph", &["osd", "new", uuid]).await?.success()?;
        let id: u32 = String::from_utf8(output)?.trim().parse()?;
        let data = self.folder.join(uuid);
        fs::create_dir(&data)?;
        let (name, data) = (id.to_string(), format!("--osd-data={}", data.display()));
        self.run(
            "ceph-osd",
            &["-i", &name, &data, "--mkfs", "--osd-uuid", uuid],
        )
        .await?
        .success()?;
        // The number's former owner, if there was one, still holds its socket.
        self.osds.lock().remove(&osd_deployment(id));
        let location = format!("--crush-location=root=default host={host}");
        let daemon = self.daemon("ceph-osd", &name, &[&data, &location], Some(node))?;
        self.osds.lock().insert(osd_deployment(id), daemon);
        Ok(id)
    }

    pub fn set_running(&self, running: &BTreeSet<String>) {
        for (name, daemon) in self.osds.lock().iter() {
            // One that cannot start never comes up, which the test then reports.
            let _ = match (running.contains(name), daemon.is_running()) {
                (true, true) => daemon.signal(Signal::CONT),
                (true, false) => daemon.start(),
                (false, true) => daemon.signal(Signal::STOP),
                (false, false) => Ok(()),
            };
        }
    }

    pub async fn run(&self, program: &str, arguments: &[impl AsRef<OsStr>]) -> Result<Output> {
        let mut command = tokio::process::Command::from(self.command(program)?);
        let output =
            tokio::time::timeout(TIMEOUT, command.args(arguments).kill_on_drop(true).output())
                .await
                .with_context(|| format!("{program} did not finish"))?
                .with_context(|| format!("running {program}; is Ceph installed?"))?;
        Ok(Output {
            code: output.status.code().unwrap_or(1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }

    fn supervisor(&self) -> Result<Arc<Supervisor>> {
        self.supervisor.upgrade().context("the sandbox has ended")
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = self.supervisor()?.command(Path::new(program));
        command
            .env("CEPH_CONF", self.folder.join("ceph.conf"))
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        Ok(command)
    }

    fn daemon(
        &self,
        program: &str,
        id: &str,
        arguments: &[&str],
        node: Option<&str>,
    ) -> Result<Daemon> {
        let mut command = self.command(program)?;
        command.args(["-f", "-i", id]).args(arguments);
        if let Some(node) = node {
            // As in Rook's pods. Ceph then reports the Node's name as the daemon's host.
            command.env("POD_NAME", id).env("NODE_NAME", node);
        }
        self.supervisor()?
            .daemon(&format!("{program}-{id}"), command)
    }
}

fn configuration(folder: &Path, fsid: &str, monitor: &str, host: Ipv4Addr) -> String {
    let folder = folder.display();
    format!(
        "[global]
fsid = {fsid}
mon_host = {monitor}
public_addr = {host}
cluster_addr = {host}
ms_bind_msgr1 = false
ms_learn_addr_from_peer = false
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
auth_allow_insecure_global_id_reclaim = false
keyring = {folder}/keyring
run_dir = {folder}/run
crash_dir = {folder}/run
log_file = {folder}/run/$name.log
mon_cluster_log_file = {folder}/run/cluster.log
admin_socket = {folder}/run/$name.$pid.asok
mon_data = {folder}/$name
mgr_data = {folder}/$name
mon_data_avail_warn = 1
mon_data_avail_crit = 1
mon_allow_pool_size_one = true
mon_osd_min_down_reporters = 1
mon_osd_adjust_heartbeat_grace = false
mgr_initial_modules = iostat
mgr_stats_period = 1
mgr_tick_period = 1
osd_objectstore = memstore
memstore_device_bytes = 268435456
osd_heartbeat_interval = 1
osd_heartbeat_grace = 10
osd_pool_default_pg_autoscale_mode = off
"
    )
}
