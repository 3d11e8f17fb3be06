//! Recognizes a k3s cluster that has no etcd, by the settings that each server puts on its Node.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client};
use noderepair_fleet::NodeView;
use noderepair_runtime::{ApiError, bounded};

const ARGUMENTS: &str = "k3s.io/node-args";
const ENVIRONMENT: &str = "k3s.io/node-env";
const MEMBER_NAME: &str = "etcd.k3s.cattle.io/node-name";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Datastore {
    /// A file on the only server.
    Sqlite,
    /// A database that k3s does not run.
    Sql,
}

/// A server's flags and environment. k3s masks the values that are secret.
pub struct Settings {
    arguments: Vec<String>,
    environment: BTreeMap<String, String>,
}

impl Settings {
    fn parse(annotations: &BTreeMap<String, String>) -> Option<Self> {
        let settings = Self {
            arguments: serde_json::from_str(annotations.get(ARGUMENTS)?).ok()?,
            environment: serde_json::from_str(annotations.get(ENVIRONMENT)?).ok()?,
        };
        let is_server = settings.arguments.iter().any(|it| it == "server");
        is_server.then_some(settings)
    }

    /// The flags include those of config.yaml, and `--flag=value` is listed as two arguments.
    fn has(&self, flags: &[&str], variable: &str) -> bool {
        let is_on = |value: Option<&String>| value.is_none_or(|it| !it.is_empty() && it != "false");
        let is_flag = |argument: &str| {
            let name = argument.split('=').next().unwrap_or_default();
            name.starts_with('-') && flags.contains(&name.trim_start_matches('-'))
        };
        let mut arguments = self.arguments.iter().enumerate();
        arguments.any(|(at, it)| is_flag(it) && is_on(self.arguments.get(at + 1)))
            || (self.environment.get(variable)).is_some_and(|it| is_on(Some(it)))
    }
}

/// Whether all are k3s servers, and k3s has marked none as an etcd member. That alone proves
/// nothing, as anybody can remove a label.
pub fn may_lack_etcd(servers: &[NodeView]) -> bool {
    let is_plain =
        |it: &NodeView| it.is_k3s() && !it.has_etcd_role() && it.annotation(MEMBER_NAME).is_none();
    !servers.is_empty() && servers.iter().all(is_plain)
}

/// Each server's settings by its name, if they can be read.
pub type Servers = BTreeMap<String, Option<Settings>>;

pub async fn read(client: &Client, servers: &[NodeView]) -> Result<Servers, ApiError> {
    let (nodes, mut found) = (Api::<Node>::all(client.clone()), Servers::new());
    for NodeView { name, .. } in servers {
        let node = bounded(nodes.get_metadata_opt(name)).await;
        let node = node.map_err(|error| error.context(format!("get Node {name}")))?;
        let annotations = node.and_then(|it| it.metadata.annotations);
        found.insert(name.clone(), annotations.as_ref().and_then(Settings::parse));
    }
    Ok(found)
}

/// The datastore that every server's settings show, or else why it may be etcd. `disowned` means
/// that a person has said that an external datastore is not etcd.
pub fn recognize(servers: &Servers, disowned: bool) -> Result<Datastore, String> {
    let mut datastore = Err("there is no server".into());
    for (name, settings) in servers {
        let Some(settings) = settings else {
            return Err(format!(
                "server {name} lacks a valid {ARGUMENTS} or {ENVIRONMENT} annotation"
            ));
        };
        if settings.has(&["datastore-endpoint"], "K3S_DATASTORE_ENDPOINT") {
            // The endpoint is masked, but etcd is reached with a client certificate.
            if !disowned && settings.has(&["datastore-certfile"], "K3S_DATASTORE_CERTFILE") {
                return Err(format!(
                    "server {name} has a client certificate for its datastore. If that is an SQL database, set `endpoints` to none"
                ));
            }
            datastore = Ok(Datastore::Sql);
        } else if servers.len() > 1
            || settings.has(&["cluster-init"], "K3S_CLUSTER_INIT")
            || settings.has(&["server", "s"], "K3S_URL")
        {
            return Err(format!(
                "server {name} has no datastore-endpoint, and is set up to share its data"
            ));
        } else {
            datastore = Ok(Datastore::Sqlite);
        }
    }
    datastore
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Datastore::{Sql, Sqlite};
    use super::*;

    const SQL: &str = "server --datastore-endpoint ********";

    /// Each server as its arguments, with any variables among them as `NAME=value`.
    fn recognized(servers: &[&str], disowned: bool) -> Option<Datastore> {
        let parse = |(index, line): (usize, &&str)| {
            let (variables, arguments): (Vec<_>, Vec<_>) =
                line.split(' ').partition(|it| it.starts_with("K3S_"));
            let variables = variables.iter().filter_map(|it| it.split_once('='));
            let variables: BTreeMap<_, _> = variables.collect();
            let annotations = BTreeMap::from([
                (ARGUMENTS.to_owned(), json!(arguments).to_string()),
                (ENVIRONMENT.to_owned(), json!(variables).to_string()),
            ]);
            (index.to_string(), Settings::parse(&annotations))
        };
        recognize(&servers.iter().enumerate().map(parse).collect(), disowned).ok()
    }

    #[test]
    fn only_the_settings_of_every_server_show_that_there_is_no_etcd() {
        let certified = "server --datastore-endpoint ******** --datastore-certfile /a.crt";
        for (servers, expected) in [
            (&["server"][..], Some(Sqlite)),
            (&["server --cluster-init false"], Some(Sqlite)),
            (&[SQL], Some(Sql)),
            (
                &[SQL, "server K3S_DATASTORE_ENDPOINT=* K3S_URL=a"],
                Some(Sql),
            ),
            (&[], None),
            (&["agent"], None),
            (&["server --cluster-init"], None),
            (&["server --cluster-init --debug"], None),
            (&["server K3S_CLUSTER_INIT=true"], None),
            (&["server --disable-etcd -s https://a"], None),
            (&["server -server=https://a"], None),
            (&["server K3S_URL=https://a"], None),
            (&["server", "server"], None),
            (&[SQL, "server"], None),
            (&[SQL, ""], None),
            (&[certified], None),
        ] {
            assert_eq!(recognized(servers, false), expected, "{servers:?}");
        }
        assert_eq!(recognized(&[certified], true), Some(Sql));
        assert_eq!(recognized(&["server --cluster-init"], true), None);
    }

    #[test]
    fn one_sign_of_etcd_or_of_another_installer_ends_the_question() {
        let node = |metadata, version: &str| -> NodeView {
            let status = json!({"nodeInfo": {"kubeletVersion": version}});
            serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()
        };
        let (k3s, role) = ("v1.34.3+k3s1", "node-role.kubernetes.io/etcd");
        let plain = node(json!({}), k3s);
        assert!(may_lack_etcd(std::slice::from_ref(&plain)) && !may_lack_etcd(&[]));
        for other in [
            node(json!({}), "v1.34.3"),
            node(json!({"labels": {role: "true"}}), k3s),
            node(json!({"annotations": {MEMBER_NAME: "a-0123abcd"}}), k3s),
        ] {
            assert!(!may_lack_etcd(&[plain.clone(), other]));
        }
    }
}
