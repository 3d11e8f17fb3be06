//! A real etcd cluster, with mutual TLS under its own authority.

mod balancer;
mod calls;
mod keys;
mod member;
mod proxy;
mod site;
mod writer;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;

pub use self::calls::EtcdMember;
pub(crate) use self::keys::{Contents, Revisions};
pub(crate) use self::member::Member;
pub(crate) use self::site::Site;
pub use self::writer::Writer;
use super::pki::{Authority, Identity};
use crate::gate::Passage;
use crate::host::network::ETCD_CLIENT_PORT;
use crate::host::process::Supervisor;
use crate::host::programs::Programs;

/// The etcd cluster under the sandbox's API server.
pub struct Etcd {
    /// Every member that there has been.
    processes: Mutex<Vec<Arc<Member>>>,
    programs: Programs,
    host: Ipv4Addr,
    pub(crate) authority: Authority,
    pub(crate) client_identity: Identity,
    pub(crate) passage: Passage,
    authority_file: String,
    http: reqwest::Client,
    runtime: Handle,
    /// Weak, since background tasks must not keep a sandbox's files.
    supervisor: Weak<Supervisor>,
}

pub(crate) fn url(address: SocketAddr) -> String {
    format!("https://{address}")
}

impl Etcd {
    /// Starts a new cluster with these members. With none, one runs on the host, apart from any
    /// machine.
    pub(crate) async fn start(
        supervisor: &Arc<Supervisor>,
        programs: &Programs,
        host: Ipv4Addr,
        mut founders: Vec<Site>,
        runtime: &Handle,
    ) -> Result<Arc<Self>> {
        let authority = Authority::new("etcd-ca")?;
        let client_identity = authority.issue("etcd-client", host)?;
        let etcd = Arc::new(Self {
            processes: Mutex::default(),
            programs: programs.clone(),
            host,
            passage: Passage::default(),
            authority_file: supervisor.write("etcd-ca.crt", &authority.pem())?,
            http: calls::client(&authority, &client_identity)?,
            authority,
            client_identity,
            runtime: runtime.clone(),
            supervisor: Arc::downgrade(supervisor),
        });
        if founders.is_empty() {
            founders.push(Site::on_host(host));
        } else {
            balancer::start(&etcd)?;
        }
        let peers: Vec<_> = founders.iter().map(Site::as_peer).collect();
        let members = founders
            .into_iter()
            .map(|site| etcd.prepare(site, &peers, "new"));
        let members = members.collect::<Result<Vec<_>>>()?;
        for member in &members {
            member.run_if(|| true)?;
            member.mark_voter();
        }
        try_join_all(members.iter().map(|member| member.listening())).await?;
        Ok(etcd)
    }

    /// Where some voter always answers, for as long as one runs.
    pub(crate) fn front_door(&self) -> SocketAddr {
        (self.host, ETCD_CLIENT_PORT).into()
    }

    /// The flags by which an API server reaches this cluster.
    pub(crate) fn api_server_flags(&self) -> Result<[String; 4]> {
        let supervisor = self.supervisor()?;
        let client = self.client_identity.write(&supervisor, "etcd-client")?;
        Ok([
            format!("--etcd-servers={}", url(self.front_door())),
            format!("--etcd-cafile={}", self.authority_file),
            format!("--etcd-certfile={}", client.certificate),
            format!("--etcd-keyfile={}", client.key),
        ])
    }

    /// The member that belongs to the machine with this address.
    pub(crate) fn member_on(&self, machine: Ipv4Addr) -> Option<Arc<Member>> {
        let processes = self.processes.lock();
        processes
            .iter()
            .find(|it| it.site.machine == machine)
            .cloned()
    }

    pub(crate) fn has_only_had_one_member(&self) -> bool {
        self.processes.lock().len() == 1
    }

    pub(crate) fn stop(&self) {
        for member in self.processes.lock().iter() {
            member.daemon.kill();
        }
    }

    /// Where the voters whose process runs listen for clients, oldest first.
    fn running_voters(&self) -> Vec<SocketAddr> {
        let processes = self.processes.lock();
        let voters = processes.iter().filter(|it| it.is_running_voter());
        voters.map(|it| it.site.listen).collect()
    }

    fn supervisor(&self) -> Result<Arc<Supervisor>> {
        self.supervisor.upgrade().context("the sandbox has ended")
    }
}
