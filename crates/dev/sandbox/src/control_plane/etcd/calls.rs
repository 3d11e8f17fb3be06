//! Asking and steering etcd. It goes through the JSON gateway, and so shares no code with the
//! operator whose work it checks.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Etcd, url};
use crate::control_plane::pki::{Authority, Identity};
use crate::objects::elements;
use crate::wait::eventually;

const TIMEOUT: Duration = Duration::from_secs(5);

/// A member, as etcd lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdMember {
    /// Its ID.
    pub id: u64,
    /// Empty until it has started.
    pub name: String,
    /// Where other members reach it.
    pub peer_url: String,
    /// Where clients reach it; empty until it has started.
    pub client_url: String,
    /// Whether it has no vote yet.
    pub is_learner: bool,
}

pub(super) fn client(authority: &Authority, identity: &Identity) -> Result<reqwest::Client> {
    let pem = identity.certificate.pem() + &identity.key.serialize_pem();
    Ok(reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([reqwest::Certificate::from_der(&authority.der())?])
        .identity(reqwest::Identity::from_pem(pem.as_bytes())?)
        .timeout(TIMEOUT)
        .build()?)
}

/// The gateway writes 64-bit numbers as text.
fn number(value: &Value) -> Result<u64> {
    Ok(String::deserialize(value)
        .context("etcd gave no ID")?
        .parse()?)
}

impl Etcd {
    /// The members, by name.
    pub async fn members(&self) -> Result<Vec<EtcdMember>> {
        let voter = self.some_voter()?;
        // The list is a local read, so the member must first catch up.
        self.read_through(&voter).await?;
        let reply = self.call(&voter, "cluster/member/list", json!({})).await?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let members = elements(&reply["members"]).map(|member| {
            Ok(EtcdMember {
                id: number(&member["ID"])?,
                name: text(&member["name"]),
                peer_url: text(&member["peerURLs"][0]),
                client_url: text(&member["clientURLs"][0]),
                is_learner: member["isLearner"] == true,
            })
        });
        let mut members = members.collect::<Result<Vec<_>>>()?;
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(members)
    }

    /// Waits for the member of this name to be listed.
    pub async fn member(&self, name: &str) -> Result<EtcdMember> {
        eventually(&format!("etcd lists {name}"), async || {
            Ok(self.members().await?.into_iter().find(|it| it.name == name))
        })
        .await
    }

    /// Waits until there are exactly `count` members, all of them voters that serve reads, and
    /// returns their names in order.
    pub async fn wait_for_voters(&self, count: usize) -> Result<Vec<String>> {
        eventually(&format!("etcd has {count} healthy voters"), async || {
            let members = self.members().await?;
            ensure!(members.len() == count, "its members are {members:?}");
            self.all_healthy(&members).await?;
            Ok(Some(members.into_iter().map(|it| it.name).collect()))
        })
        .await
    }

    /// The member that leads now.
    pub async fn leader(&self) -> Result<EtcdMember> {
        let status = self
            .call(&self.some_voter()?, "maintenance/status", json!({}))
            .await?;
        let id = number(&status["leader"])?;
        let leader = self.members().await?.into_iter().find(|it| it.id == id);
        leader.context("etcd has no leader")
    }

    /// What its members run, such as `3.4.16`.
    pub async fn version(&self) -> Result<String> {
        let status = self.call_any("maintenance/status", json!({})).await?;
        Ok(String::deserialize(&status["version"])?)
    }

    /// Makes the member of this name the leader.
    pub async fn move_leader(&self, name: &str) -> Result<()> {
        let target = json!({"targetID": self.member(name).await?.id.to_string()});
        eventually(&format!("{name} leads etcd"), async || {
            let leader = self.leader().await?;
            if leader.name != name {
                self.call(
                    &leader.client_url,
                    "maintenance/transfer-leadership",
                    target.clone(),
                )
                .await?;
            }
            Ok(leader.name == name)
        })
        .await
    }

    /// Raises or clears a member's NOSPACE alarm. While it stands, the API server cannot write.
    pub async fn set_alarm(&self, name: &str, raised: bool) -> Result<()> {
        let request = json!({
            "action": if raised { "ACTIVATE" } else { "DEACTIVATE" },
            "memberID": self.member(name).await?.id.to_string(),
            "alarm": "NOSPACE",
        });
        self.call_any("maintenance/alarm", request).await.map(drop)
    }

    pub(crate) async fn all_healthy(&self, members: &[EtcdMember]) -> Result<()> {
        let probes = members.iter().map(|member| async move {
            let peer = &member.peer_url;
            ensure!(!member.is_learner, "the etcd member at {peer} is a learner");
            let read = self.read_through(&member.client_url).await;
            read.with_context(|| format!("the etcd member at {peer} is unhealthy"))
        });
        join_all(probes).await.into_iter().collect()
    }

    pub(crate) async fn call_any(&self, path: &str, request: Value) -> Result<Value> {
        self.call(&self.some_voter()?, path, request).await
    }

    pub(super) async fn call(&self, member: &str, path: &str, request: Value) -> Result<Value> {
        // Any client of etcd can write the member list, so only the sandbox's own are dialled.
        let own = self.processes.lock().iter().find_map(|it| {
            let urls = [it.site.client, it.site.listen].map(url);
            urls.contains(&member.into()).then(|| url(it.site.listen))
        });
        let member = own.with_context(|| format!("no member has started at {member:?}"))?;
        let request = self.http.post(format!("{member}/v3/{path}")).json(&request);
        let response = request.send().await?;
        let status = response.status();
        let reply: Value = response.json().await?;
        ensure!(status.is_success(), "{path}: {reply}");
        Ok(reply)
    }

    /// A linearizable read, which takes a quorum.
    async fn read_through(&self, member: &str) -> Result<()> {
        self.call(member, "kv/range", json!({"key": "AA=="}))
            .await
            .map(drop)
    }

    fn some_voter(&self) -> Result<String> {
        let voter = self.running_voters().into_iter().next();
        voter.map(url).context("no etcd voter runs")
    }
}
