//! With auto-healing suspended, an instance outlasts a restart, and its group ends as it began.

use anyhow::{Result, ensure};
use noderepair_cloud::PowerAction::{Off, On, Reboot};
use noderepair_cloud::Provider;
use noderepair_sandbox::{Aws, Fault};

use super::grouper;
use crate::fixture::Fixture;

/// A group with no room to shrink or grow, and its members' provider IDs.
fn pinned_group() -> Result<(Aws, Vec<String>)> {
    let aws = Aws::alone(3)?;
    aws.change_group(|group| (group.min, group.max) = (3, 3));
    let ids = aws.members().into_iter().map(|id| Aws::provider_id(&id));
    Ok((aws, ids.collect()))
}

/// Reading the group lets it act first.
async fn members(provider: &dyn Provider) -> Result<Vec<String>> {
    Ok(grouper(provider)?.group(Aws::GROUP).await?.members)
}

#[tokio::test]
async fn an_instance_is_replaced_for_a_reboot_once_its_suspension_has_ended() -> Result<()> {
    let (aws, ids) = pinned_group()?;
    let (provider, before) = (aws.connect()?, aws.group());
    provider.suspend_auto_healing(&ids[0], true).await?;
    aws.fail_health_check(&aws.members()[0]);
    for action in [Reboot, Off, On] {
        provider.power(&ids[0], action).await?;
    }
    provider.suspend_auto_healing(&ids[0], false).await?;
    assert_eq!(members(&*provider).await?, ids);
    assert_eq!(aws.group(), before);

    provider.power(&ids[0], Reboot).await?;
    assert!(!members(&*provider).await?.contains(&ids[0]));
    Ok(())
}

#[tokio::test]
async fn of_two_restarting_instances_the_last_ends_the_suspension() -> Result<()> {
    let (aws, ids) = pinned_group()?;
    let (one, other, before) = (aws.connect()?, aws.connect()?, aws.group());
    tokio::try_join!(
        one.suspend_auto_healing(&ids[0], true),
        other.suspend_auto_healing(&ids[1], true)
    )?;
    other.power(&ids[1], Off).await?;
    one.suspend_auto_healing(&ids[0], false).await?;
    one.suspend_auto_healing(&ids[0], false).await?;
    assert_eq!(members(&*one).await?, ids);

    other.power(&ids[1], On).await?;
    one.suspend_auto_healing(&ids[0], true).await?;
    tokio::try_join!(
        one.suspend_auto_healing(&ids[0], false),
        other.suspend_auto_healing(&ids[1], false)
    )?;
    assert_eq!((members(&*one).await?, aws.group()), (ids, before));
    Ok(())
}

#[tokio::test]
async fn what_the_owner_suspended_stays_suspended() -> Result<()> {
    for theirs in [
        &["ReplaceUnhealthy"][..],
        &["HealthCheck", "ReplaceUnhealthy", "Launch"],
    ] {
        let (aws, ids) = pinned_group()?;
        aws.change_group(|group| {
            group
                .suspended
                .extend(theirs.iter().map(ToString::to_string));
            group.tags.insert("team".into(), "platform".into());
        });
        let (provider, before) = (aws.connect()?, aws.group());
        for on in [false, true, true, false] {
            provider.suspend_auto_healing(&ids[0], on).await?;
        }
        assert_eq!(aws.group(), before);
    }
    Ok(())
}

#[tokio::test]
async fn a_suspension_ends_even_after_its_instance_has_left_the_group() -> Result<()> {
    let (aws, ids) = pinned_group()?;
    let (provider, before) = (aws.connect()?, aws.group());
    let grouper = grouper(&*provider)?;
    provider.suspend_auto_healing(&ids[0], true).await?;
    let group = grouper.group(Aws::GROUP).await?;
    grouper.remove(&group, &ids[0], false).await?;
    grouper.delete(&ids[0]).await?;
    provider.suspend_auto_healing(&ids[0], false).await?;
    assert_eq!(aws.group(), before);
    Ok(())
}

#[tokio::test]
async fn a_call_cut_short_at_any_write_can_be_repeated_or_undone() -> Result<()> {
    let (aws, ids) = pinned_group()?;
    let (provider, before) = (aws.connect()?, aws.group());
    for fault in [Fault::LostReply, Fault::Error(500, "InternalFailure")] {
        for (on, write) in [(true, 0), (true, 1), (false, 0), (false, 1), (false, 2)] {
            for then_suspended in [&[][..], &[0], &[1]] {
                let case = format!("{fault:?} at write {write} of {on}, then {then_suspended:?}");
                if !on {
                    provider.suspend_auto_healing(&ids[0], true).await?;
                }
                aws.inject(fault.on("WRITE").after(write).times(1));
                ensure!(
                    provider.suspend_auto_healing(&ids[0], on).await.is_err(),
                    "{case}"
                );

                for index in then_suspended {
                    provider.suspend_auto_healing(&ids[*index], true).await?;
                    provider.power(&ids[*index], Reboot).await?;
                }
                for id in &ids[..2] {
                    provider.suspend_auto_healing(id, false).await?;
                }
                assert_eq!(members(&*provider).await?, ids, "{case}");
                assert_eq!(aws.group(), before, "{case}");
            }
        }
    }
    Ok(())
}
