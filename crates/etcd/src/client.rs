//! Checks a cluster's members and changes its membership. Every operation dials afresh.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::select_ok;
use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;

use crate::connection::{Connection, Listing};
use crate::{Error, Health, Member, MemberList, Tls, Why, wire};

const PROBES_AT_ONCE: usize = 32;
/// In log entries, counted from what was committed before the member was asked.
const FAR_BEHIND: u64 = 1000;

/// What came of dialling each URL.
type Probes = BTreeMap<String, Result<Connection, Why>>;

#[derive(Clone)]
pub struct Client {
    tls: Tls,
}

impl Client {
    pub fn new(tls: Tls) -> Self {
        Self { tls }
    }

    /// Lists the members through a seed that has quorum, and then probes each. Where the seeds are
    /// of several clusters, the one with most of the members that answer is meant.
    pub async fn member_health(&self, seeds: &[String]) -> Result<MemberList, Error> {
        if seeds.is_empty() {
            return Err(Error::Config("there is no endpoint to ask".into()));
        }
        for seed in seeds {
            self.tls.endpoint(seed).map_err(Error::Config)?;
        }
        let seeds = self.probe(seeds).await;
        let cluster_id = prevailing_cluster(&seeds)?;
        let listing = list(&seeds, cluster_id).await?;
        let committed = answers(&seeds, cluster_id).map(|it| it.status.committed);
        let committed = committed.max().unwrap_or_default();

        // A seed that was silent a moment ago is not waited for twice.
        let advertised = listing.members.iter().flat_map(|it| &it.client_urls);
        let urls: Vec<_> = advertised
            .chain(answers(&seeds, cluster_id).map(|seed| &seed.url))
            .filter(|url| !matches!(seeds.get(*url), Some(Err(_))))
            .cloned()
            .collect();
        let mut probes = seeds;
        probes.extend(self.probe(&urls).await);
        Ok(member_list(cluster_id, &listing, &probes, committed))
    }

    /// Removes a member through another, with no quorum check: see [`MemberList::check`]. Succeeds
    /// exactly when a fresh list lacks the member, whatever etcd said to the request.
    pub async fn remove(&self, member_list: &MemberList, member: u64) -> Result<(), Error> {
        let other = member_list.transferee(member).ok_or_else(|| {
            Error::Unavailable("no other healthy voter can take the request".into())
        })?;
        let other = self.reach(member_list, other).await?;
        // Two removals that each keep a majority may not do so together.
        let listing =
            (other.list().await).map_err(|why| Error::Unavailable(why.context(&other.url)))?;
        let ids: BTreeSet<_> = listing.members.iter().map(|it| it.id).collect();
        if ids.contains(&member) && ids != member_list.members.iter().map(|it| it.id).collect() {
            let why = "its members have changed since they were checked";
            return Err(Error::Unavailable(why.into()));
        }
        let outcome = other.change(wire::MEMBER_REMOVE, member).await;
        let why = match (other.list().await, outcome) {
            (Ok(listing), _) if listing.members.iter().all(|it| it.id != member) => return Ok(()),
            (_, Err(refusal)) => refusal,
            (Ok(_), Ok(())) => "the removal was accepted, but the member is still listed".into(),
            (Err(why), Ok(())) => why.context("the removal was accepted, but is unconfirmed"),
        };
        Err(Error::Unavailable(why.context(&other.url)))
    }

    /// etcd answers only once `to` leads.
    pub async fn move_leader(&self, member_list: &MemberList, to: u64) -> Result<(), Error> {
        // Leadership may have moved since the members were listed, and only the leader takes this request.
        let leader = match self.reach(member_list, to).await?.status.leader {
            0 => return Err(Error::Unavailable("there is no leader".into())),
            leader if leader == to => return Ok(()),
            leader => self.reach(member_list, leader).await?,
        };
        let moved = leader.change(wire::MOVE_LEADER, to).await;
        moved.map_err(|why| Error::Unavailable(why.context(&leader.url)))
    }

    async fn reach(&self, member_list: &MemberList, id: u64) -> Result<Connection, Error> {
        let member = (member_list.member(id))
            .ok_or_else(|| Error::Unavailable(format!("{id:x} is not a known member").into()))?;
        let probes = self.probe(&member.client_urls).await;
        find(&probes, member_list.cluster_id, id, &member.client_urls)
            .cloned()
            .map_err(|why| Error::Unavailable(why.context(member.label())))
    }

    async fn probe(&self, urls: &[String]) -> Probes {
        stream::iter(BTreeSet::from_iter(urls.to_vec()))
            .map(|url| async move {
                let result = Connection::open(&self.tls, &url).await;
                (url, result)
            })
            .buffer_unordered(PROBES_AT_ONCE)
            .collect()
            .await
    }
}

fn answers(probes: &Probes, cluster_id: u64) -> impl Iterator<Item = &Connection> {
    (probes.values().flatten()).filter(move |it| it.status.header.cluster_id == cluster_id)
}

/// Members without quorum count too, or a stray cluster of one would stand in for one in trouble.
fn prevailing_cluster(seeds: &Probes) -> Result<u64, Error> {
    let mut clusters = BTreeMap::<u64, BTreeSet<u64>>::new();
    for seed in seeds.values().flatten() {
        let header = &seed.status.header;
        let members = clusters.entry(header.cluster_id).or_default();
        members.insert(header.member_id);
    }
    let total: usize = clusters.values().map(BTreeSet::len).sum();
    let what = match clusters.iter().find(|(_, ids)| ids.len() * 2 > total) {
        Some((id, _)) => return Ok(*id),
        None if total == 0 => "no endpoint answers",
        None => "the endpoints are of different clusters",
    };
    Err(unavailable(what, seeds))
}

async fn list(seeds: &Probes, cluster_id: u64) -> Result<Listing, Error> {
    let attempts: Vec<_> = answers(seeds, cluster_id)
        .filter(|seed| seed.status.leader != 0)
        .map(|seed| seed.list().boxed())
        .collect();
    if attempts.is_empty() {
        return Err(unavailable("no member that answers has quorum", seeds));
    }
    let unproven = |why| unavailable(&format!("no member could prove a quorum: {why}"), seeds);
    let (listing, _) = select_ok(attempts).await.map_err(unproven)?;
    Ok(listing)
}

fn unavailable(what: &str, seeds: &Probes) -> Error {
    let mut each = seeds.iter().map(|(url, probe)| match probe {
        Ok(seed) if seed.status.leader == 0 => format!("{url}: has no leader"),
        Ok(seed) => format!(
            "{url}: answers for cluster {:x}",
            seed.status.header.cluster_id
        ),
        Err(why) => format!("{url}: {why}"),
    });
    Error::Unavailable(format!("{what} ({})", each.join("; ")).into())
}

/// The answer of this very member, at any URL, or else what happened at its own.
fn find<'a>(
    probes: &'a Probes,
    cluster_id: u64,
    id: u64,
    urls: &[String],
) -> Result<&'a Connection, Why> {
    let found = probes.values().flatten().find(|it| it.is(cluster_id, id));
    found.ok_or_else(|| match urls.iter().find_map(|url| probes.get(url)) {
        Some(Ok(other)) => format!(
            "{} answers as member {:x} of cluster {:x}",
            other.url, other.status.header.member_id, other.status.header.cluster_id
        )
        .into(),
        Some(Err(why)) => why.clone(),
        None => "it advertises no client URL".into(),
    })
}

fn member_list(cluster_id: u64, listing: &Listing, probes: &Probes, committed: u64) -> MemberList {
    let judge = |listed: &wire::Member| {
        let answer = find(probes, cluster_id, listed.id, &listed.client_urls);
        let mut client_urls = listed.client_urls.clone();
        if let Ok(answer) = answer {
            client_urls.retain(|url| *url != answer.url);
            client_urls.insert(0, answer.url.clone());
        }
        let answered = answer.is_ok();
        let version = answer.as_ref().map(|it| it.status.version.clone());
        let version = version.unwrap_or_default();
        let alarm = listing.alarms.iter().find(|it| it.member_id == listed.id);
        let health = match (answer.map(|it| &it.status), alarm) {
            _ if listed.client_urls.is_empty() => Health::Unstarted,
            (Err(why), _) => Health::Unwell(why.to_string()),
            (Ok(status), _) if status.leader == 0 => Health::Unwell("it has no leader".into()),
            (Ok(_), Some(alarm)) => Health::Unwell(format!("it has raised {}", alarm.name())),
            (Ok(status), None) if committed.saturating_sub(status.applied) > FAR_BEHIND => {
                Health::Unwell(format!("it is over {FAR_BEHIND} entries behind"))
            }
            (Ok(_), None) => Health::Healthy,
        };
        Member {
            id: listed.id,
            name: listed.name.clone(),
            peer_urls: listed.peer_urls.clone(),
            client_urls,
            learner: listed.learner,
            answered,
            version,
            health,
        }
    };
    let mut members: Vec<Member> = listing.members.iter().map(judge).collect();
    members.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
    let leader = answers(probes, cluster_id)
        .filter(|it| members.iter().any(|member| member.id == it.status.leader))
        .max_by_key(|it| it.status.term)
        .map(|it| it.status.leader);
    let describe = |alarm: &wire::Alarm| match members.iter().find(|it| it.id == alarm.member_id) {
        Some(member) => format!("{} on {}", alarm.name(), member.label()),
        None => format!("{} on former member {:x}", alarm.name(), alarm.member_id),
    };
    MemberList {
        cluster_id,
        leader,
        alarms: listing.alarms.iter().map(describe).collect(),
        members,
    }
}
