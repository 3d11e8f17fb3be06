//! Finds the cluster's etcd, and changes its membership on a repair's behalf.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use noderepair_api::Reason;
use noderepair_etcd::{Client, Error, Tls};
pub use noderepair_etcd::{Disruption, Health, Match, Member, MemberList};
use noderepair_fleet::{NodeView, Wait};
use noderepair_runtime::{Collection, Kube, audit};

use crate::datastore;
pub use crate::datastore::Datastore;

const CLIENT_PORT: u16 = 2379;
const KUBEADM_URLS: &str = "kubeadm.kubernetes.io/etcd.advertise-client-urls";
const K3S_ADDRESS: &str = "etcd.k3s.cattle.io/node-address";
const ENDPOINTS: &str = "endpoints";
/// As the value of that key, it says that k3s's external datastore is not etcd.
const NO_ENDPOINTS: &str = "none";
/// The CA, the client certificate and its key.
const KEYS: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];
/// The same in a mounted Secret, kubeadm's `pki/etcd`, its `pki`, and k3s's `tls/etcd`.
const LAYOUTS: [[&str; 3]; 4] = [
    KEYS,
    ["ca.crt", "healthcheck-client.crt", "healthcheck-client.key"],
    [
        "etcd/ca.crt",
        "apiserver-etcd-client.crt",
        "apiserver-etcd-client.key",
    ],
    ["server-ca.crt", "client.crt", "client.key"],
];

#[derive(Clone, Debug, PartialEq)]
pub enum Credentials {
    /// In the operator's namespace, with `ca.crt`, `tls.crt`, `tls.key` and, for an external etcd,
    /// `endpoints`.
    Secret(String),
    /// Holds files of those names, or kubeadm's or k3s's own.
    Folder(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemberHealth {
    pub member_list: MemberList,
    /// Whether the datastore is elsewhere: etcd's endpoints were configured, or it is an SQL database.
    pub external: bool,
    /// The nodes that have a kubeadm etcd static pod.
    pub hosts: Vec<String>,
}

impl MemberHealth {
    pub fn without_etcd(datastore: Datastore) -> Self {
        Self {
            member_list: MemberList {
                cluster_id: 0,
                leader: None,
                members: Vec::new(),
                alarms: Vec::new(),
            },
            external: datastore == Datastore::Sql,
            hosts: Vec::new(),
        }
    }

    /// What k3s uses in place of etcd, if anything. The client refuses an empty list from etcd.
    pub fn other_datastore(&self) -> Option<Datastore> {
        let datastore = match self.external {
            true => Datastore::Sql,
            false => Datastore::Sqlite,
        };
        self.member_list.members.is_empty().then_some(datastore)
    }

    /// Whether this control-plane node is one of those that run a member.
    pub fn expects_member_on(&self, node: &NodeView) -> bool {
        node.has_etcd_role()
            || self.hosts.contains(&node.name)
            || (!self.external && !node.is_k3s())
    }
}

/// [`ClusterEtcd`] is the real one, and the simulation has another.
#[async_trait]
pub trait Etcd: Send + Sync {
    /// Every member, each asked how it is. There are none only where k3s shows another datastore.
    async fn member_health(&self) -> Result<MemberHealth, Wait>;
    /// Makes no quorum check, but refuses if the members are no longer those that were checked. A
    /// member that is already gone is no error.
    async fn remove(&self, by: &str, member_list: &MemberList, member: u64) -> Result<(), Wait>;
    async fn move_leader(&self, by: &str, member_list: &MemberList, to: u64) -> Result<(), Wait>;
}

pub struct ClusterEtcd {
    kube: Kube,
    credentials: Credentials,
    /// Both the cleanup and the machine controller remove members.
    removing: tokio::sync::Mutex<()>,
}

struct Access {
    client: Client,
    endpoints: Vec<String>,
}

#[async_trait]
impl Etcd for ClusterEtcd {
    async fn member_health(&self) -> Result<MemberHealth, Wait> {
        let servers = self.control_plane().await?;
        if !datastore::may_lack_etcd(&servers) {
            return self.ask_members(&servers).await;
        }
        let endpoints = self.endpoints().await?;
        let disowned = endpoints == [NO_ENDPOINTS];
        if !endpoints.is_empty() && !disowned {
            return self.ask_members(&servers).await;
        }
        let settings = datastore::read(&self.kube.client, &servers).await;
        match datastore::recognize(&settings.map_err(Wait::api_unavailable)?, disowned) {
            Ok(datastore) => Ok(MemberHealth::without_etcd(datastore)),
            Err(why) => self.ask_members(&servers).await.map_err(|mut wait| {
                wait.message += &format!(" k3s may be using etcd, because {why}.");
                wait
            }),
        }
    }

    async fn remove(&self, by: &str, member_list: &MemberList, member: u64) -> Result<(), Wait> {
        let client = self.access().await?.client;
        let _guard = self.removing.lock().await;
        let result = client.remove(member_list, member).await;
        let label = label(member_list, member);
        audit(by, "remove etcd member", &label, &result);
        result.map_err(|error| self.wait(&format!("remove etcd member {label}"), error))
    }

    async fn move_leader(&self, by: &str, member_list: &MemberList, to: u64) -> Result<(), Wait> {
        let client = self.access().await?.client;
        let result = client.move_leader(member_list, to).await;
        let label = label(member_list, to);
        audit(by, "move etcd leadership", &label, &result);
        result.map_err(|error| self.wait(&format!("move etcd's leadership to {label}"), error))
    }
}

impl ClusterEtcd {
    pub fn new(kube: Kube, credentials: Credentials) -> Self {
        Self {
            kube,
            credentials,
            removing: Default::default(),
        }
    }

    async fn ask_members(&self, servers: &[NodeView]) -> Result<MemberHealth, Wait> {
        let Access { client, endpoints } = self.access().await?;
        let pods = Collection::within::<Pod>(&self.kube.client, "kube-system");
        let pods = pods.labels("component=etcd").list().await;
        let hosts = static_pods(&pods.map_err(Wait::api_unavailable)?);
        let external = !endpoints.is_empty();
        let seeds = if external {
            endpoints
        } else {
            seeds(&hosts, servers)
        };
        if seeds.is_empty() {
            return Err(self.no_access(&format!(
                "no etcd pod or control-plane node shows where etcd is; list its URLs in `{ENDPOINTS}`"
            )));
        }
        let member_list = client.member_health(&seeds).await;
        let member_list = member_list.map_err(|error| self.wait("list etcd's members", error))?;
        // That would read as a datastore with no quorum to keep.
        if member_list.members.is_empty() {
            return Err(self.no_access("the endpoints answer, but list no etcd member"));
        }
        Ok(MemberHealth {
            member_list,
            external,
            hosts: hosts.into_keys().collect(),
        })
    }

    /// One list for each role label, so that the workers of a large cluster are not fetched.
    async fn control_plane(&self) -> Result<Vec<NodeView>, Wait> {
        let mut nodes = Vec::new();
        for role in ["control-plane", "master", "etcd"] {
            let label = format!("node-role.kubernetes.io/{role}");
            let with_role = self.kube.nodes().labels(&label).list().await;
            nodes.extend(with_role.map_err(Wait::api_unavailable)?);
        }
        Ok(nodes.into_iter().unique_by(|it| it.name.clone()).collect())
    }

    /// Read at every use, so that renewed certificates need no restart.
    async fn access(&self) -> Result<Access, Wait> {
        let access = match &self.credentials {
            Credentials::Folder(folder) => from_folder(folder).await,
            Credentials::Secret(name) => from_secret(self.secret(name).await?),
        };
        access.map_err(|why| self.no_access(&why))
    }

    /// The configured endpoints, whether or not the certificates are there.
    async fn endpoints(&self) -> Result<Vec<String>, Wait> {
        let list = match &self.credentials {
            Credentials::Folder(folder) => {
                let list = read(folder, ENDPOINTS).await;
                list.map_err(|why| self.no_access(&why))?
            }
            Credentials::Secret(name) => {
                let secret = self.secret(name).await?;
                secret.and_then(|it| Some(it.data?.remove(ENDPOINTS)?.0))
            }
        };
        let list = list.unwrap_or_default();
        Ok(split_urls(&String::from_utf8_lossy(&list)))
    }

    async fn secret(&self, name: &str) -> Result<Option<Secret>, Wait> {
        let secrets = Collection::within::<Secret>(&self.kube.client, &self.kube.namespace);
        secrets.get(name).await.map_err(|error| match error.code() {
            Some(403) => self.no_access(&error.to_string()),
            _ => Wait::api_unavailable(error),
        })
    }

    fn no_access(&self, why: &str) -> Wait {
        let source = match &self.credentials {
            Credentials::Secret(name) => format!("Secret {}/{name}", self.kube.namespace),
            Credentials::Folder(folder) => format!("folder {}", folder.display()),
        };
        let message = format!(
            "Cannot reach etcd with {source}: {why}. It must hold etcd's CA as ca.crt, and a client certificate as tls.crt and tls.key."
        );
        Wait::stalled(Reason::EtcdAccess, "etcd credentials", message).back_off()
    }

    fn wait(&self, operation: &str, error: Error) -> Wait {
        match error {
            Error::Config(why) => self.no_access(&why.to_string()),
            Error::Unavailable(why) => {
                let message = format!("Cannot {operation}: {why}.");
                let wait = Wait::failed(
                    noderepair_fleet::Severity::Blocked,
                    Reason::EtcdUnavailable,
                    "etcd",
                    why,
                );
                Wait { message, ..wait }.back_off()
            }
        }
    }
}

impl Access {
    fn new([ca, certificate, key]: [Vec<u8>; 3], endpoints: &[u8]) -> Self {
        Self {
            client: Client::new(Tls {
                ca,
                certificate,
                key,
            }),
            endpoints: split_urls(&String::from_utf8_lossy(endpoints)),
        }
    }
}

fn from_secret(secret: Option<Secret>) -> Result<Access, String> {
    let mut data = secret.ok_or("it does not exist")?.data.unwrap_or_default();
    data.retain(|_, value| !value.0.is_empty());
    let mut missing = KEYS.into_iter().filter(|key| !data.contains_key(*key));
    let missing = missing.join(", ");
    if !missing.is_empty() {
        return Err(format!("it lacks {missing}"));
    }
    let mut take = |key: &str| data.remove(key).unwrap_or_default().0;
    Ok(Access::new(KEYS.map(&mut take), &take(ENDPOINTS)))
}

async fn from_folder(folder: &Path) -> Result<Access, String> {
    for [ca, certificate, key] in LAYOUTS {
        // The certificate tells the layouts apart, so that no other key is ever opened.
        let Some(pem) = read(folder, certificate).await? else {
            continue;
        };
        let lacks = |name| format!("it has {certificate} but lacks {name}");
        let ca = read(folder, ca).await?.ok_or_else(|| lacks(ca))?;
        let key = read(folder, key).await?.ok_or_else(|| lacks(key))?;
        let endpoints = read(folder, ENDPOINTS).await?.unwrap_or_default();
        return Ok(Access::new([ca, pem, key], &endpoints));
    }
    let names = LAYOUTS.map(|[_, certificate, _]| certificate);
    Err(format!("it has none of {}", names.join(", ")))
}

async fn read(folder: &Path, name: &str) -> Result<Option<Vec<u8>>, String> {
    match tokio::fs::read(folder.join(name)).await {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!("cannot read {name}: {error}")),
    }
}

fn split_urls(list: &str) -> Vec<String> {
    list.split(|it: char| it == ',' || it == '\u{feff}' || it.is_whitespace())
        .filter(|url| !url.is_empty())
        .map(String::from)
        .collect()
}

/// The client URLs that each node's etcd pod advertises. Old kubeadm versions wrote none.
fn static_pods(pods: &[Pod]) -> BTreeMap<String, Vec<String>> {
    let entry = |pod: &Pod| {
        let node = pod.spec.as_ref()?.node_name.clone()?;
        let listed = pod.annotations().get(KUBEADM_URLS);
        let mut urls = listed.map(|it| split_urls(it)).unwrap_or_default();
        urls.retain(|url| url.starts_with("https://"));
        (pod.metadata.name == Some(format!("etcd-{node}"))).then_some((node, urls))
    };
    pods.iter().filter_map(entry).collect()
}

/// A node's own addresses are a last resort, since a firewalled one costs a whole time-out.
fn seeds(hosts: &BTreeMap<String, Vec<String>>, control_plane: &[NodeView]) -> Vec<String> {
    let url = |address: &str| {
        let ip: IpAddr = address.parse().ok()?;
        Some(format!("https://{}", SocketAddr::new(ip, CLIENT_PORT)))
    };
    let mut seeds: Vec<String> = hosts.values().flatten().cloned().collect();
    for node in control_plane {
        if let Some(url) = node.annotation(K3S_ADDRESS).and_then(url) {
            seeds.push(url);
        } else if hosts.get(&node.name).is_none_or(Vec::is_empty) {
            seeds.extend(node.addresses.iter().filter_map(|address| url(address)));
        }
    }
    seeds.into_iter().sorted().dedup().collect()
}

fn label(member_list: &MemberList, id: u64) -> String {
    let member = member_list.member(id);
    member.map_or_else(|| format!("{id:x}"), Member::label)
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated};
    use serde_json::json;

    use super::*;

    #[test]
    fn seeds_come_from_pods_and_annotations_before_addresses() -> anyhow::Result<()> {
        let pods: Vec<Pod> = serde_json::from_value(json!([
            {"metadata": {"name": "etcd-a", "annotations": {KUBEADM_URLS: "https://10.0.0.1:2379"}},
             "spec": {"nodeName": "a", "containers": []}},
            {"metadata": {"name": "etcd-backup"}, "spec": {"nodeName": "c", "containers": []}},
        ]))?;
        let node = |name: &str, address: &str| NodeView {
            name: name.into(),
            addresses: vec![address.into()],
            ..NodeView::default()
        };
        let mut k3s = node("b", "192.0.2.2");
        k3s.annotations
            .push((K3S_ADDRESS.into(), "10.0.0.2".into()));
        let hosts = static_pods(&pods);
        assert_eq!(hosts.keys().collect::<Vec<_>>(), ["a"]);
        assert_eq!(
            seeds(&hosts, &[node("a", "192.0.2.1"), k3s, node("c", "fd00::3")]),
            [
                "https://10.0.0.1:2379",
                "https://10.0.0.2:2379",
                "https://[fd00::3]:2379"
            ]
        );
        Ok(())
    }

    #[test]
    fn a_secret_is_told_what_it_lacks() -> anyhow::Result<()> {
        let secret = serde_json::from_value(json!({"data": {"ca.crt": "eA==", "tls.key": ""}}))?;
        assert_eq!(
            from_secret(Some(secret)).err().as_deref(),
            Some("it lacks tls.crt, tls.key")
        );
        Ok(())
    }

    #[tokio::test]
    async fn every_folder_layout_is_read() -> anyhow::Result<()> {
        for layout in LAYOUTS {
            let folder = tempfile::tempdir()?;
            let folder = folder.path();
            std::fs::create_dir(folder.join("etcd"))?;
            std::fs::write(
                folder.join(ENDPOINTS),
                "\u{feff}https://a:1, https://b:1\r\nhttps://c:1\n",
            )?;
            for name in layout {
                assert!(from_folder(folder).await.is_err());
                std::fs::write(folder.join(name), "pem")?;
            }
            let access = from_folder(folder).await.map_err(anyhow::Error::msg)?;
            assert_eq!(
                access.endpoints,
                ["https://a:1", "https://b:1", "https://c:1"]
            );
        }
        Ok(())
    }

    #[test]
    fn a_nodes_address_becomes_a_seed_on_etcds_port_or_none() {
        check(mutated(&["10.0.0.1", "fd00::3"]), |address| {
            let node = NodeView {
                addresses: vec![address.clone()],
                ..NodeView::default()
            };
            for seed in seeds(&BTreeMap::new(), &[node]) {
                let socket: SocketAddr = seed.strip_prefix("https://").unwrap().parse().unwrap();
                assert_eq!((Ok(socket.ip()), socket.port()), (address.parse(), 2379));
            }
        });
    }

    #[test]
    fn a_list_of_urls_splits_the_same_way_again() {
        check(mutated(&["https://a:1, https://b:1\n"]), |list| {
            let urls = split_urls(&list);
            assert_eq!(split_urls(&urls.join(",")), urls);
        });
    }
}
