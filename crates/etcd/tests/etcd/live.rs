use std::net::{Ipv6Addr, TcpListener};

use anyhow::{Context, Result};
use noderepair_etcd::{Client, Disruption, Error, Health, Match, Tls};
use noderepair_sandbox::eventually;

use crate::cluster::Site;

#[tokio::test]
async fn leadership_moves_and_a_dead_member_is_removed_once() -> Result<()> {
    let site = Site::new()?;
    let client = site.client();
    let (mut processes, seeds) = site.start(&["a", "b", "c"]).await?;
    let member_list = site.settled(&seeds[..1], 3).await?;
    let transferee = member_list
        .leader
        .and_then(|leader| member_list.transferee(leader))
        .context("no transferee")?;
    eventually("the transferee leads", async || {
        client.move_leader(&member_list, transferee).await?;
        Ok(client.member_health(&seeds).await?.leader == Some(transferee))
    })
    .await?;

    processes[2].kill().await?;
    let member_list = site.settled(&seeds, 2).await?;
    let dead = member_list.members[2].id;
    assert!(
        member_list
            .check(Some(member_list.members[0].id), Disruption::Stop)
            .is_err()
    );
    assert_eq!(member_list.check(Some(dead), Disruption::Remove), Ok(()));
    let mut outdated = member_list.clone();
    outdated.members.remove(0);
    eventually("a check of other members does not count", async || {
        let refusal = client.remove(&outdated, dead).await.err();
        Ok(refusal
            .context("it was removed")?
            .to_string()
            .contains("have changed"))
    })
    .await?;
    assert_eq!(site.settled(&seeds, 2).await?.members.len(), 3);
    for _ in 0..2 {
        eventually("it is removed", async || {
            Ok(client.remove(&member_list, dead).await.map(|()| true)?)
        })
        .await?;
        let left = site.settled(&seeds, 2).await?.members;
        assert_eq!(
            left.iter().map(|it| &it.name).collect::<Vec<_>>(),
            ["a", "b"]
        );
    }

    // The survivor could still list the members from its own memory.
    processes[1].kill().await?;
    assert!(matches!(
        client.member_health(&seeds).await,
        Err(Error::Unavailable(_))
    ));
    Ok(())
}

#[tokio::test]
async fn silent_and_foreign_seeds_neither_break_nor_fool_a_health_check() -> Result<()> {
    let site = Site::new()?;
    let (mut processes, mut seeds) = site.start(&["a", "b"]).await?;
    let (_stray, stray_seeds) = site.start(&["stray"]).await?;
    let silent = TcpListener::bind((site.ip, 0))?;
    seeds.splice(
        0..0,
        [
            stray_seeds[0].clone(),
            format!("https://{}", silent.local_addr()?),
        ],
    );
    assert_eq!(site.settled(&seeds, 2).await?.members.len(), 2);

    processes[0].kill().await?;
    let error = site
        .client()
        .member_health(&seeds)
        .await
        .err()
        .context("fooled")?;
    assert!(matches!(error, Error::Unavailable(_)), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_learner_is_seen_before_and_after_it_starts_and_can_be_removed() -> Result<()> {
    let site = Site::new()?;
    let (_processes, mut seeds) = site.start(&["a"]).await?;
    let urls = site.urls()?;
    site.etcdctl(
        &seeds[0],
        &format!("member add b --learner --peer-urls={}", urls.1),
    )
    .await?;
    let member_list = site.settled(&seeds, 1).await?;
    let (learner, voter) = (&member_list.members[0], &member_list.members[1]);
    assert_eq!(
        (learner.learner, &learner.health),
        (true, &Health::Unstarted)
    );
    assert_eq!(learner.label(), format!("{} ({:x})", urls.1, learner.id));
    assert!(site.client().remove(&member_list, voter.id).await.is_err());

    let peers = format!("a={},b={}", voter.peer_urls[0], urls.1);
    let _learner = site
        .spawn("b", &urls, &peers, "--initial-cluster-state=existing")
        .await?;
    seeds.insert(0, urls.0);
    let started = site.settled(&seeds, 2).await?;
    eventually("it is removed", async || {
        Ok(site
            .client()
            .remove(&started, learner.id)
            .await
            .map(|()| true)?)
    })
    .await?;
    assert_eq!(site.settled(&seeds, 1).await?.members.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_full_member_shows_its_alarm() -> Result<()> {
    let site = Site::new()?;
    let urls = site.urls()?;
    let _etcd = site
        .spawn(
            "a",
            &urls,
            &format!("a={}", urls.1),
            "--quota-backend-bytes=1",
        )
        .await?;
    let member_list = eventually("a write raises the alarm", async || {
        site.try_etcdctl(&urls.0, "put key value").await.ok();
        let member_list = site
            .client()
            .member_health(std::slice::from_ref(&urls.0))
            .await?;
        Ok((!member_list.alarms.is_empty()).then_some(member_list))
    })
    .await?;
    assert_eq!(
        member_list.alarms,
        [format!("NOSPACE on {}", member_list.members[0].label())]
    );
    assert_eq!(
        member_list.members[0].health,
        Health::Unwell("it has raised NOSPACE".into())
    );
    Ok(())
}

#[tokio::test]
async fn a_member_is_reached_and_matched_over_ipv6() -> Result<()> {
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
        eprintln!("skipped: this computer has no IPv6 loopback");
        return Ok(());
    }
    let site = Site::at(Ipv6Addr::LOCALHOST.into())?;
    let (_processes, seeds) = site.start(&["a.example"]).await?;
    let member_list = site.settled(&seeds, 1).await?;
    assert_eq!(
        member_list.matching("a", &["0:0::1".into()]),
        Match::One(member_list.members[0].id)
    );
    Ok(())
}

#[tokio::test]
async fn bad_credentials_and_plain_http_are_refused_by_name() -> Result<()> {
    let site = Site::new()?;
    let (_processes, seeds) = site.start(&["a"]).await?;
    let refusal = async |tls, seeds: &[String]| {
        Client::new(tls)
            .member_health(seeds)
            .await
            .err()
            .context("accepted")
    };
    let error = refusal(
        Tls {
            ca: Site::new()?.tls.ca,
            ..site.tls.clone()
        },
        &seeds,
    )
    .await?;
    assert!(error.to_string().contains("certificate"), "{error}");
    let error = refusal(
        Tls {
            key: b"hunter2".into(),
            ..site.tls.clone()
        },
        &seeds,
    )
    .await?;
    assert!(
        matches!(&error, Error::Config(why) if !format!("{why:?}").contains("hunter2")),
        "{error}"
    );
    let error = refusal(site.tls.clone(), &[seeds[0].replace("https", "http")]).await?;
    assert!(
        matches!(&error, Error::Config(why) if why.to_string().contains("https://host")),
        "{error}"
    );
    Ok(())
}
