//! AWS: the common suite, and what only Auto Scaling groups have.

mod auto_healing;
mod credentials;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use noderepair_cloud::{ErrorKind, Grouper, Lifecycle, MachineState, PowerAction, Provider};
use noderepair_sandbox::{Aws, Call, Fault, Injected, Machine, Rule};
use serde_json::Value;

use crate::fixture::Fixture;

conformance!(Aws);

impl Fixture for Aws {
    fn start() -> Result<Self> {
        let aws = Aws::alone(3)?;
        // The suite touches power with auto-healing on, for which the group would replace the machine.
        aws.change_group(|group| group.suspended.extend(["ReplaceUnhealthy".into()]));
        Ok(aws)
    }

    fn spec(&self) -> Value {
        Aws::provider()
    }

    fn secret(&self) -> Vec<(&'static str, String)> {
        Aws::secret(self)
    }

    fn credentials(&self) -> Vec<String> {
        let keys = Aws::secret(self).into_iter();
        let keys = keys.filter(|(key, _)| *key != "endpoint");
        keys.map(|(_, value)| value).collect()
    }

    fn machines(&self) -> Vec<(String, Machine)> {
        let all = Aws::machines(self).into_iter();
        all.map(|it| (Aws::provider_id(it.name()), it)).collect()
    }

    fn missing_id(&self) -> String {
        Aws::provider_id("i-00000000000000404")
    }

    fn changes(&self) -> usize {
        Aws::changes(self)
    }

    fn inject(&self, rule: Rule) -> Injected {
        Aws::inject(self, rule)
    }

    fn calls(&self) -> Vec<Call> {
        Aws::calls(self, "*")
    }

    fn revoke(&self) {
        self.revoke_key();
    }
}

fn grouper(provider: &dyn Provider) -> Result<&dyn Grouper> {
    match provider.lifecycle() {
        Lifecycle::Group(grouper) => Ok(grouper),
        _ => bail!("AWS has groups"),
    }
}

#[tokio::test]
async fn a_provider_id_needs_no_zone_but_must_be_an_instance_of_the_region() -> Result<()> {
    let aws = Aws::alone(1)?;
    let (provider, id) = (aws.connect()?, aws.members().remove(0));
    for spelling in [format!("aws:///{id}"), format!("aws:////{id}")] {
        let machine = provider.describe(&spelling).await?.context("not found")?;
        assert_eq!(machine.provider_id, Aws::provider_id(&id));
    }
    for foreign in [
        &format!("aws:///us-east-1a/{id}"),
        "aws:///eu-central-1a/0123abcd/fargate-ip-127-0-0-1",
        "aws:///eu-central-1a/",
        "hcloud://1",
    ] {
        let error = provider.describe(foreign).await.err().context("accepted")?;
        assert_eq!(error.kind, ErrorKind::ForeignId, "{error}");
    }
    assert_eq!(aws.calls("*").len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_terminated_instance_is_not_found_though_still_listed() -> Result<()> {
    let aws = Aws::alone(2)?;
    let (provider, id) = (aws.connect()?, aws.members().remove(0));
    aws.scale_in(&id);
    assert_eq!(provider.describe(&Aws::provider_id(&id)).await?, None);
    assert_eq!(aws.calls("GET /DescribeInstances")[0].status, Some(200));
    Ok(())
}

#[tokio::test]
async fn a_change_decided_at_another_size_is_not_sent() -> Result<()> {
    let aws = Aws::alone(3)?;
    let provider = aws.connect()?;
    let grouper = grouper(&*provider)?;
    let stale = grouper.group(Aws::GROUP).await?;
    aws.scale_in(&aws.members()[0]);
    let removal = grouper.remove(&stale, &stale.members[1], true).await;
    for outcome in [removal, grouper.resize(&stale, 4).await] {
        assert_eq!(outcome.map_err(|it| it.kind), Err(ErrorKind::Unavailable));
    }
    assert!(aws.calls("WRITE").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_group_says_why_it_is_short_and_keeps_its_bounds() -> Result<()> {
    let aws = Aws::alone(1)?;
    let provider = aws.connect()?;
    let grouper = grouper(&*provider)?;
    let read = async || grouper.group(Aws::GROUP).await;
    let error = grouper.resize(&read().await?, 3).await.err();
    assert_eq!(error.map(|it| it.kind), Some(ErrorKind::Rejected));

    aws.set_launch_failure(Some("No capacity for <m7i> & co"));
    grouper.resize(&read().await?, 2).await?;
    assert_eq!(
        read().await?.failure.as_deref(),
        Some("No capacity for <m7i> & co")
    );
    aws.change_group(|group| group.suspended.extend(["Launch".into()]));
    assert!(
        read()
            .await?
            .failure
            .is_some_and(|why| why.contains("suspended"))
    );
    aws.set_launch_failure(None);
    aws.change_group(|group| group.suspended.clear());
    assert_eq!(read().await?.failure, None);
    Ok(())
}

#[tokio::test]
async fn an_instance_is_found_by_its_private_dns_name_and_its_name_tag() -> Result<()> {
    let aws = Aws::alone(4)?;
    let (provider, machines) = (aws.connect()?, Aws::machines(&aws));
    for (machine, tag) in machines
        .iter()
        .zip(["web-1", "Web-1.example", "db0-1", "WEB-1"])
    {
        aws.set_name_tag(machine.name(), tag);
    }
    let named = async |name: &str| {
        let found = provider.named(name).await?.into_iter();
        anyhow::Ok(found.map(|it| it.name).collect::<BTreeSet<_>>())
    };
    let id = |index: usize| machines[index].name().to_owned();
    assert_eq!(named("web-1").await?, [0, 1, 3].map(id).into());
    let host = format!("ip-{}", machines[2].address()).replace('.', "-");
    assert_eq!(named(&host).await?, [id(2)].into());
    Ok(())
}

#[tokio::test]
async fn an_instance_that_cannot_stop_says_so_and_is_gone_only_once_terminated() -> Result<()> {
    let aws = Aws::alone(2)?;
    let (provider, members) = (aws.connect()?, aws.members());
    aws.make_spot(&members[0]);
    aws.make_instance_store(&members[1]);
    aws.set_delay(Duration::from_hours(1));
    for (member, words) in members.iter().zip(["Spot", "instance store"]) {
        let id = Aws::provider_id(member);
        let read = async || provider.describe(&id).await?.context("called gone");
        assert!(
            read()
                .await?
                .cannot_stop
                .is_some_and(|why| why.contains(words))
        );
        let refusal = provider.power(&id, PowerAction::Off).await;
        assert_eq!(refusal.map_err(|it| it.kind), Err(ErrorKind::Rejected));
        grouper(&*provider)?.delete(&id).await?;
        assert_eq!(
            read().await?.state,
            MachineState::Changing("shutting-down".into())
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_refused_stop_tells_protection_from_a_state_and_from_permissions() -> Result<()> {
    let aws = Aws::alone(1)?;
    let (provider, instance) = (aws.connect()?, aws.members().remove(0));
    let id = Aws::provider_id(&instance);
    let stop = async || {
        provider
            .power(&id, PowerAction::Off)
            .await
            .map_err(|it| it.kind)
    };
    for (code, kind) in [
        ("IncorrectInstanceState", ErrorKind::Conflict),
        ("UnsupportedOperation", ErrorKind::Rejected),
        ("UnauthorizedOperation", ErrorKind::Credentials),
    ] {
        aws.inject(Fault::Error(400, code).on("WRITE").times(1));
        assert_eq!(stop().await, Err(kind), "{code}");
    }
    aws.protect(&instance);
    assert_eq!(stop().await, Err(ErrorKind::Locked));
    assert_eq!(provider.limitations(&id).await?, ["it has stop protection"]);
    aws.inject(Fault::Error(403, "UnauthorizedOperation").on("GET"));
    assert!(provider.limitations(&id).await?.is_empty());
    Ok(())
}
