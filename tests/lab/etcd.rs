//! Asks etcd with etcdctl, which shares no code with the operator.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::founding::PKI;
use crate::lab::Lab;
use crate::shell::line;

#[derive(Debug, Deserialize)]
pub struct Member {
    #[serde(rename = "ID")]
    pub id: u64,
    #[serde(default)]
    pub name: String,
    #[serde(default, rename = "isLearner")]
    pub is_learner: bool,
}

/// Runs a command against the member on this host alone.
pub async fn ask(lab: &Lab, host: &str, command: &str) -> Result<String> {
    let address = lab.cloud.machine(host)?.address();
    line(&format!(
        "etcdctl --endpoints=https://{address}:2379 --dial-timeout=20s --command-timeout=20s
         --cacert={PKI}/etcd/ca.crt --cert={PKI}/etcd/healthcheck-client.crt
         --key={PKI}/etcd/healthcheck-client.key {command}"
    ))
    .await
}

async fn ask_json(lab: &Lab, host: &str, command: &str) -> Result<Value> {
    let printed = ask(lab, host, &format!("{command} --write-out=json")).await?;
    Ok(serde_json::from_str(&printed)?)
}

async fn members(lab: &Lab, host: &str) -> Result<Vec<Member>> {
    let mut list = ask_json(lab, host, "member list").await?;
    Ok(serde_json::from_value(list["members"].take())?)
}

/// The host of the member that leads, in the view of this one.
pub async fn leader(lab: &Lab, host: &str) -> Result<String> {
    let status = ask_json(lab, host, "endpoint status").await?;
    let mut members = members(lab, host).await?.into_iter();
    let leader = members.find(|it| status[0]["Status"]["leader"] == it.id);
    Ok(leader.context("etcd has no leader")?.name)
}

pub async fn move_leader(lab: &Lab, host: &str) -> Result<()> {
    let leader = leader(lab, host).await?;
    if leader != host {
        let mut members = members(lab, host).await?.into_iter();
        let member = members
            .find(|it| it.name == host)
            .context("it has no member")?;
        ask(lab, &leader, &format!("move-leader {:x}", member.id)).await?;
    }
    Ok(())
}

/// The names of the voters, in order, in the view of this host.
pub async fn voters(lab: &Lab, host: &str) -> Result<Vec<String>> {
    let members = members(lab, host).await?.into_iter();
    let mut names: Vec<_> = members
        .filter(|it| !it.is_learner)
        .map(|it| it.name)
        .collect();
    names.sort();
    Ok(names)
}

/// Fails unless the members are these hosts, all of them voters, in the view of each.
pub async fn ensure_voters(lab: &Lab, hosts: &[String]) -> Result<()> {
    for host in hosts {
        ask(lab, host, "endpoint health").await?;
        let members = members(lab, host).await?;
        let votes = |host: &String| members.iter().any(|it| it.name == *host && !it.is_learner);
        ensure!(
            members.len() == hosts.len() && hosts.iter().all(votes),
            "{host} lists {members:?}"
        );
    }
    Ok(())
}
