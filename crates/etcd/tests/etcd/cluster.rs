//! Real etcd processes on loopback, behind mutual TLS.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Result, ensure};
use noderepair_etcd::{Client, Health, MemberList, Tls};
use noderepair_sandbox::{Sandbox, eventually};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::sync::OnceCell;

/// A sandbox installs the programs if need be, and knows where they are.
async fn program(name: &str) -> Result<Command> {
    static KUBECTL: OnceCell<PathBuf> = OnceCell::const_new();
    let kubectl = KUBECTL.get_or_try_init(async || {
        let builder = Sandbox::builder()
            .workers(0)
            .without_crds()
            .without_operator();
        anyhow::Ok(builder.start().await?.kubectl_path())
    });
    let mut command = Command::new(kubectl.await?.with_file_name(name));
    command.env_clear().kill_on_drop(true);
    Ok(command)
}

/// One CA, and one certificate that serves for both ends.
pub struct Site {
    pub ip: IpAddr,
    pub tls: Tls,
    folder: TempDir,
}

impl Site {
    /// On an address of its own, so that no other test takes a port that this one has chosen.
    pub fn new() -> Result<Self> {
        Self::at(Ipv4Addr::new(127, 251, rand::random(), rand::random_range(1..255)).into())
    }

    pub fn at(ip: IpAddr) -> Result<Self> {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "etcd-ca");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new([ip.to_string()])?.signed_by(&key, &ca)?;
        let tls = Tls {
            ca: ca.pem().into(),
            certificate: certificate.pem().into(),
            key: key.serialize_pem().into(),
        };
        let folder = tempfile::tempdir()?;
        for (name, pem) in [
            ("ca", &tls.ca),
            ("cert", &tls.certificate),
            ("key", &tls.key),
        ] {
            std::fs::write(folder.path().join(name), pem)?;
        }
        Ok(Self { ip, tls, folder })
    }

    pub fn client(&self) -> Client {
        Client::new(self.tls.clone())
    }

    /// A client URL and a peer URL, on free ports.
    pub fn urls(&self) -> Result<(String, String)> {
        let (client, peer) = (
            TcpListener::bind((self.ip, 0))?,
            TcpListener::bind((self.ip, 0))?,
        );
        let at = |listener: &TcpListener| -> Result<SocketAddr> { Ok(listener.local_addr()?) };
        Ok((
            format!("https://{}", at(&client)?),
            format!("http://{}", at(&peer)?),
        ))
    }

    /// Starts a cluster, and returns its processes and client URLs in the order of the names.
    pub async fn start(&self, names: &[&str]) -> Result<(Vec<Child>, Vec<String>)> {
        program("etcd").await?;
        let urls = names
            .iter()
            .map(|_| self.urls())
            .collect::<Result<Vec<_>>>()?;
        let peers: Vec<String> = names
            .iter()
            .zip(&urls)
            .map(|(name, (_, peer))| format!("{name}={peer}"))
            .collect();
        let mut processes = Vec::new();
        for (name, urls) in names.iter().zip(&urls) {
            processes.push(self.spawn(name, urls, &peers.join(","), "").await?);
        }
        let seeds: Vec<String> = urls.into_iter().map(|(client, _)| client).collect();
        self.settled(&seeds, names.len()).await?;
        Ok((processes, seeds))
    }

    pub async fn spawn(
        &self,
        name: &str,
        (client, peer): &(String, String),
        peers: &str,
        more_flags: &str,
    ) -> Result<Child> {
        let flags = format!(
            "--name={name} --listen-client-urls={client} --advertise-client-urls={client} \
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} \
             --initial-cluster={peers} {more_flags} \
             --client-cert-auth --trusted-ca-file=ca --cert-file=cert --key-file=key"
        );
        let mut etcd = program("etcd").await?;
        Ok(etcd
            .args(flags.split_whitespace())
            .current_dir(self.path())
            .stderr(Stdio::null())
            .spawn()?)
    }

    /// Tries until it works, since etcd refuses changes for five seconds after a member connects.
    pub async fn etcdctl(&self, url: &str, arguments: &str) -> Result<()> {
        eventually(arguments, async || {
            self.try_etcdctl(url, arguments).await.map(|()| true)
        })
        .await?;
        Ok(())
    }

    pub async fn try_etcdctl(&self, url: &str, arguments: &str) -> Result<()> {
        let line = format!("--cacert=ca --cert=cert --key=key --endpoints={url} {arguments}");
        let mut etcdctl = program("etcdctl").await?;
        let output = etcdctl
            .args(line.split(' '))
            .current_dir(self.path())
            .output()
            .await?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    }

    /// The member list, once this many members are healthy.
    pub async fn settled(&self, seeds: &[String], healthy: usize) -> Result<MemberList> {
        eventually("the members settle", async || {
            let member_list = self.client().member_health(seeds).await?;
            let count = member_list
                .members
                .iter()
                .filter(|it| it.health == Health::Healthy)
                .count();
            ensure!(count == healthy, "{member_list:?}");
            Ok(Some(member_list))
        })
        .await
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }
}
