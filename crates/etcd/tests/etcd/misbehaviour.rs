//! A member that answers slowly, with garbage or without end.

#[allow(dead_code, reason = "the requests are not needed")]
#[path = "../../src/wire.rs"]
mod wire;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use noderepair_etcd::{Error, Health, Member, MemberList};
use noderepair_fuzz::assert_tame;
use noderepair_sandbox::eventually;
use prost::Message;

use crate::cluster::Site;
use crate::impostor::{self, Answer};

const HEADER: wire::Header = wire::Header {
    cluster_id: 7,
    member_id: 1,
};

fn member(id: u64, client_urls: Vec<String>) -> wire::Member {
    wire::Member {
        id,
        name: format!("cp-{id}\n\x1b[2J"),
        client_urls,
        ..wire::Member::default()
    }
}

fn listing(members: Vec<wire::Member>) -> Answer {
    let header = HEADER;
    Answer::Message(wire::MemberList { header, members }.encode_to_vec())
}

/// A cluster of one, in which `method` is answered with `answer`.
async fn serve(site: &Site, method: &'static str, answer: Answer) -> Result<String> {
    let status = wire::Status {
        header: HEADER,
        leader: 1,
        ..wire::Status::default()
    };
    let script = move |url: &str, asked: &str| match asked {
        _ if asked == method => answer.clone(),
        wire::STATUS => Answer::Message(status.encode_to_vec()),
        wire::MEMBER_LIST => listing(vec![member(1, vec![url.into()])]),
        _ => Answer::Message(Vec::new()),
    };
    impostor::start(site, script).await
}

/// Each of these costs a time-out, so they are tried side by side.
const SLOW_ANSWERS: [(Answer, &str); 3] = [
    (Answer::Silence, "no answer within"),
    (Answer::Trickle, "no answer within"),
    (Answer::Endless, "no answer within"),
];

/// Each with what the error then says.
fn garbled_answers() -> Vec<(Answer, &'static str)> {
    let shout = format!("no%0A%1B[2J{}", "x".repeat(5000));
    vec![
        (Answer::Page, "protocol error"),
        (Answer::Message(vec![0xff; 64]), "decode"),
        (Answer::Message(vec![0; 300 << 10]), "too large"),
        (Answer::Refusal(shout), "[2Jxxx"),
    ]
}

fn bad_listings() -> Vec<(Answer, &'static str)> {
    let bare = |id| member(id, Vec::new());
    vec![
        (listing(Vec::new()), "missing from its own list"),
        (listing(vec![bare(1), bare(1)]), "a member twice"),
        (listing((1..100).map(bare).collect()), "over 64"),
        (
            listing(vec![member(1, vec![String::new(); 100])]),
            "over 64",
        ),
    ]
}

/// Tries again, since on a busy computer a sound answer, too, can come late.
async fn fails_with<T>(words: &str, call: impl AsyncFn() -> Result<T, Error>) -> Result<()> {
    eventually(&format!("an error that says {words:?}"), async || {
        let Err(Error::Unavailable(why)) = call().await else {
            return Ok(Some(false));
        };
        let why = why.to_string();
        assert_tame(&why);
        ensure!(why.contains(words), "{why}");
        Ok(Some(true))
    })
    .await?
    .then_some(())
    .with_context(|| format!("an answer was believed in place of {words:?}"))
}

#[tokio::test]
async fn a_health_check_ends_and_says_why_whatever_a_member_answers() -> Result<()> {
    let site = &Site::new()?;
    let member_health = async |method: &'static str, (answer, words)| {
        let seeds = [serve(site, method, answer).await?];
        let failed = fails_with(words, async || site.client().member_health(&seeds).await);
        failed.await.context(method)
    };
    let methods = [wire::STATUS, wire::ALARM, wire::MEMBER_LIST];
    for method in methods {
        for case in garbled_answers() {
            member_health(method, case).await?;
        }
    }
    member_health(wire::STATUS, (Answer::Message(Vec::new()), "which member")).await?;
    for case in bad_listings() {
        member_health(wire::MEMBER_LIST, case).await?;
    }
    let slow = methods.map(|method| SLOW_ANSWERS.map(|case| member_health(method, case)));
    try_join_all(slow.into_iter().flatten()).await?;

    let sound = serve(site, "", Answer::Silence).await?;
    let member_list = site.settled(&[sound], 1).await?;
    assert_tame(&member_list.members[0].label());
    Ok(())
}

#[tokio::test]
async fn a_removal_is_not_confirmed_by_a_list_that_cannot_be_believed() -> Result<()> {
    let site = &Site::new()?;
    let remove = async |(answer, words)| {
        let transferee = Member {
            id: 1,
            name: "cp-1".into(),
            peer_urls: Vec::new(),
            client_urls: vec![serve(site, wire::MEMBER_LIST, answer).await?],
            learner: false,
            answered: true,
            version: String::new(),
            health: Health::Healthy,
        };
        let member_list = MemberList {
            cluster_id: HEADER.cluster_id,
            leader: Some(1),
            members: vec![transferee],
            alarms: Vec::new(),
        };
        fails_with(words, async || {
            site.client().remove(&member_list, 200).await
        })
        .await
    };
    for case in garbled_answers().into_iter().chain(bad_listings()) {
        remove(case).await?;
    }
    try_join_all(SLOW_ANSWERS.map(remove)).await.map(drop)
}
