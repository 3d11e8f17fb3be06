//! One member's process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::{Etcd, Site, proxy, url};
use crate::control_plane::go_command;
use crate::host::process::Daemon;
use crate::host::programs::EtcdVersion;

pub struct Member {
    pub site: Site,
    pub(super) daemon: Daemon,
    switched_on: Mutex<bool>,
    voter: AtomicBool,
}

impl Member {
    /// Starts or kills the process when the answer changes, so one that ended by itself, as a
    /// removed member does, stays down.
    pub fn run_if(&self, wanted: impl FnOnce() -> bool) -> Result<()> {
        let mut switched_on = self.switched_on.lock();
        let wanted = wanted();
        match (*switched_on, wanted) {
            (false, true) => self.daemon.start()?,
            (true, false) => self.daemon.kill(),
            _ => {}
        }
        *switched_on = wanted;
        Ok(())
    }

    pub fn mark_voter(&self) {
        self.voter.store(true, Ordering::Relaxed);
    }

    pub fn is_running_voter(&self) -> bool {
        self.voter.load(Ordering::Relaxed) && self.daemon.is_running()
    }

    pub(super) async fn listening(&self) -> Result<()> {
        self.daemon
            .wait_until(async || Ok(TcpStream::connect(self.site.listen).await.map(drop)?))
            .await
    }
}

impl Etcd {
    /// Prepares a member of a cluster whose `state` is `new` or `existing`. It is not started yet.
    pub(crate) fn prepare(&self, site: Site, peers: &[String], state: &str) -> Result<Arc<Member>> {
        let supervisor = self.supervisor()?;
        let stem = format!("etcd-{}-{}", site.name, site.machine);
        let identity = self
            .authority
            .issue_for(&site.name, &[site.machine, self.host])?;
        if site.listen != site.client {
            proxy::start(self, &site, &identity)?;
        }
        let identity = identity.write(&supervisor, &stem)?;
        let (client_url, peer_url) = (url(site.client), url(site.peer));
        let mut command = go_command(&supervisor, &self.programs.etcd);
        command.args([
            format!("--name={}", site.name),
            format!("--data-dir={stem}"),
            format!("--listen-client-urls={}", url(site.listen)),
            format!("--advertise-client-urls={client_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster={}", peers.join(",")),
            format!("--initial-cluster-state={state}"),
        ]);
        command.args(["--unsafe-no-fsync", "--logger=zap"]);
        if self.programs.etcd_version == EtcdVersion::V3_5 {
            // As kubeadm sets it.
            command.arg("--experimental-watch-progress-notify-interval=5s");
        }
        if site.machine == self.host {
            command.arg("--election-timeout=500");
        } else if site.listen != site.client {
            // Tests that hold writes run long, and choose the leader: idle cheaply, and keep it.
            command.args([
                "--heartbeat-interval=300",
                "--election-timeout=3000",
                "--pre-vote",
            ]);
        } else {
            // With a pre-vote, one member that is starved of CPU cannot unseat the leader.
            command.args([
                "--heartbeat-interval=200",
                "--election-timeout=1000",
                "--pre-vote",
            ]);
        }
        for side in ["", "peer-"] {
            command.args([
                format!("--{side}client-cert-auth"),
                format!("--{side}trusted-ca-file={}", self.authority_file),
                format!("--{side}cert-file={}", identity.certificate),
                format!("--{side}key-file={}", identity.key),
            ]);
        }
        let member = Arc::new(Member {
            site,
            daemon: supervisor.daemon(&stem, command)?,
            switched_on: Mutex::new(false),
            voter: AtomicBool::new(false),
        });
        self.processes.lock().push(member.clone());
        Ok(member)
    }
}
