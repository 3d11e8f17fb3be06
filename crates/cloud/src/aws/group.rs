//! Auto Scaling groups. No change takes a precondition or a token, so each reads the group first.

use async_trait::async_trait;
use serde::de::DeserializeOwned;

use super::client::Params;
use super::error::error;
use super::id::{parse_provider_id, provider_id};
use super::wire::{Accepted, Activity, Described, Membership, ScalingGroup};
use super::{Aws, NOT_FOUND};
use crate::http::{Pages, found};
use crate::{ErrorKind, Group, Grouper, Result};

const MAX_PAGES: usize = 100;

#[async_trait]
impl Grouper for Aws {
    async fn group_of(&self, provider_id: &str) -> Result<Option<Group>> {
        match self.home_of(self.instance_id(provider_id)?).await? {
            Some(group) => self.report(group).await.map(Some),
            None => Ok(None),
        }
    }

    async fn group(&self, id: &str) -> Result<Group> {
        self.report(self.group_named(id).await?).await
    }

    async fn remove(&self, group: &Group, provider_id: &str, shrink: bool) -> Result<()> {
        let (id, name) = (self.instance_id(provider_id)?, group.id.as_str());
        let mut listed = group.members.iter().filter_map(|it| parse_provider_id(it));
        if !listed.any(|(_, member)| member == id) {
            let cause = format!("instance {id} is not in group {name}");
            return Err(error(ErrorKind::Rejected, &cause));
        }
        let current = self.group_named(name).await?;
        let Some(member) = current.member(id) else {
            return Ok(());
        };
        unless_resized(group, &current)?;
        if !member.is_in_service() {
            let state = self.scaling.scrub(&member.lifecycle_state);
            let cause = format!("instance {id} is {state}, and can leave {name} once InService");
            return Err(error(ErrorKind::Unavailable, &cause));
        }
        let shrink = shrink.to_string();
        let params = [
            ("AutoScalingGroupName", name),
            ("InstanceIds.member.1", id),
            ("ShouldDecrementDesiredCapacity", &shrink),
        ];
        self.scaling.send("DetachInstances", id, &params).await
    }

    async fn resize(&self, group: &Group, desired: u32) -> Result<()> {
        let current = self.group_named(&group.id).await?;
        if current.desired_capacity == desired {
            return Ok(());
        }
        unless_resized(group, &current)?;
        let (name, desired) = (group.id.as_str(), desired.to_string());
        let params = [
            ("AutoScalingGroupName", name),
            ("DesiredCapacity", &desired),
            ("HonorCooldown", "false"),
        ];
        self.scaling.send("SetDesiredCapacity", name, &params).await
    }

    async fn delete(&self, provider_id: &str) -> Result<()> {
        let id = self.instance_id(provider_id)?;
        let params = [("InstanceId.1", id)];
        let answer = self.ec2.call("TerminateInstances", id, &params).await;
        found::<Accepted, _, _>(answer, NOT_FOUND).map(drop)
    }
}

/// A change that was decided at one size could undo an autoscaler's work at another.
fn unless_resized(decided_on: &Group, current: &ScalingGroup) -> Result<()> {
    let (before, now) = (decided_on.desired, current.desired_capacity);
    if before == now {
        return Ok(());
    }
    let name = &current.name;
    let cause = format!("group {name} has just been resized from {before} to {now}");
    Err(error(ErrorKind::Unavailable, &cause))
}

impl Aws {
    /// The group that counts the instance toward its capacity.
    pub(super) async fn home_of(&self, id: &str) -> Result<Option<ScalingGroup>> {
        let params = [("InstanceIds.member.1", id)];
        let action = "DescribeAutoScalingInstances";
        let found: Vec<Membership> = self.list(action, id, &params).await?;
        let Some(membership) = found.iter().find(|it| it.instance_id == id) else {
            return Ok(None);
        };
        let name = &membership.auto_scaling_group_name;
        let group = self.group_named(name).await?;
        Ok(Some(group).filter(|group| group.member(id).is_some()))
    }

    async fn group_named(&self, name: &str) -> Result<ScalingGroup> {
        let params = [("AutoScalingGroupNames.member.1", name)];
        let action = "DescribeAutoScalingGroups";
        let found: Vec<ScalingGroup> = self.list(action, name, &params).await?;
        found.into_iter().find(|it| it.name == name).ok_or_else(|| {
            let cause = format!("region {} has no Auto Scaling group {name}", self.region);
            error(ErrorKind::Rejected, &cause)
        })
    }

    /// Every page, since even an empty one may be followed by another.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        action: &str,
        subject: &str,
        params: Params<'_>,
    ) -> Result<Vec<T>> {
        let (mut found, mut token) = (Vec::new(), String::new());
        let mut pages = Pages::at_most(MAX_PAGES);
        let purpose = format!("{action} for {subject}");
        let endless = |why| error(ErrorKind::Unknown, &format!("{purpose}: {why}"));
        loop {
            pages.advance(found.len()).map_err(endless)?;
            let mut params = params.to_vec();
            params.extend((!token.is_empty()).then_some(("NextToken", token.as_str())));
            let Described { result } = self.scaling.call(action, subject, &params).await?;
            found.extend::<Vec<T>>(result.list.member);
            token = result.next_token;
            if token.is_empty() {
                return Ok(found);
            }
        }
    }

    async fn report(&self, group: ScalingGroup) -> Result<Group> {
        if !group.counts_instances() {
            let cause = format!(
                "group {} weighs its instances, so it cannot be grown or shrunk by exactly one",
                group.name
            );
            return Err(error(ErrorKind::Rejected, &cause));
        }
        let members = group.members();
        let members: Vec<_> = members
            .map(|member| provider_id(&member.availability_zone, &member.instance_id))
            .collect();
        let failure = if members.len() >= group.desired_capacity as usize {
            None
        } else if group.has_suspended("Launch") {
            Some("its Launch process is suspended".into())
        } else {
            self.latest_failure(&group.name).await?
        };
        Ok(Group {
            desired: group.desired_capacity,
            min: group.min_size,
            max: group.max_size,
            busy: !group.status.is_empty(),
            id: group.name,
            members,
            failure,
        })
    }

    /// Activities under way are listed first, and then the newest.
    async fn latest_failure(&self, name: &str) -> Result<Option<String>> {
        let params = [("AutoScalingGroupName", name), ("MaxRecords", "1")];
        let action = "DescribeScalingActivities";
        let Described::<Activity> { result } = self.scaling.call(action, name, &params).await?;
        let latest = result.list.member.into_iter().next();
        Ok(latest
            .filter(|activity| matches!(activity.status_code.as_str(), "Failed" | "Cancelled"))
            .map(|activity| activity.status_message.unwrap_or(activity.status_code))
            .map(|text| self.scaling.scrub(&text)))
    }
}
