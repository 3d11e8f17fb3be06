//! Auto Scaling's actions.

use std::time::Instant;

use super::query::{Answer, Form, Refusal, element, fields, refuse};
use super::region::{Instance, Lifecycle, Region};
use super::{Aws, ScalingGroup};

const PROCESSES: [&str; 9] = [
    "Launch",
    "Terminate",
    "AddToLoadBalancer",
    "AlarmNotification",
    "AZRebalance",
    "HealthCheck",
    "InstanceRefresh",
    "ReplaceUnhealthy",
    "ScheduledActions",
];
const MAX_TAGS: usize = 50;

pub fn answer(region: &mut Region, form: &Form) -> Answer {
    match form.get("Action") {
        "DescribeAutoScalingGroups" => return Ok(groups(region, form)),
        "DescribeAutoScalingInstances" => {
            let ids = form.list("InstanceIds.member");
            let named = region.instances.iter();
            let named = named.filter(|it| ids.is_empty() || ids.contains(&it.id()));
            return Ok(list("AutoScalingInstances", named.filter_map(member)));
        }
        "SetInstanceHealth" => {
            in_service(region, form.get("InstanceId"))?.healthy =
                form.get("HealthStatus") == "Healthy";
        }
        "CreateOrUpdateTags" | "DeleteTags" => change_tags(&mut region.group, form)?,
        _ if form.get("AutoScalingGroupName") != Aws::GROUP => {
            return invalid("AutoScalingGroup name not found");
        }
        "DescribeScalingActivities" => {
            let latest = match &region.latest_failure {
                Some(why) => fields(&[("StatusCode", &"Failed"), ("StatusMessage", why)]),
                None => fields(&[("StatusCode", &"Successful")]),
            };
            return Ok(list("Activities", [latest]));
        }
        "SetDesiredCapacity" => match form.get("DesiredCapacity").parse() {
            Ok(size) if (region.group.min..=region.group.max).contains(&size) => {
                region.group.desired = size;
            }
            _ => return invalid("The desired capacity is outside the group's minimum and maximum"),
        },
        "DetachInstances" => detach(region, form)?,
        "SuspendProcesses" => region.group.suspended.extend(processes(form)?),
        "ResumeProcesses" => {
            let resumed = processes(form)?;
            region.group.suspended.retain(|it| !resumed.contains(it));
        }
        _ => return refuse(400, "InvalidAction", "No such action."),
    }
    Ok(String::new())
}

fn invalid<T>(message: impl Into<String>) -> Result<T, Refusal> {
    refuse(400, "ValidationError", message)
}

fn in_service<'a>(region: &'a mut Region, id: &str) -> Result<&'a mut Instance, Refusal> {
    match region.instance(id) {
        Some(instance) if instance.lifecycle == Some(Lifecycle::InService) => Ok(instance),
        _ => invalid(format!("The instance {id} is not InService in the group")),
    }
}

fn detach(region: &mut Region, form: &Form) -> Result<(), Refusal> {
    let ids = form.list("InstanceIds.member");
    for id in &ids {
        in_service(region, id)?;
    }
    match form.get("ShouldDecrementDesiredCapacity") {
        "true" if region.group.desired < region.group.min + ids.len() => {
            return invalid("Detaching without replacement would violate the group's minimum");
        }
        "true" => region.group.desired -= ids.len(),
        "false" => {}
        _ => return invalid("ShouldDecrementDesiredCapacity is required"),
    }
    for id in ids {
        let instance = in_service(region, id)?;
        (instance.lifecycle, instance.since) = (Some(Lifecycle::Detaching), Instant::now());
    }
    Ok(())
}

/// Naming none means all.
fn processes(form: &Form) -> Result<Vec<String>, Refusal> {
    let named = form.list("ScalingProcesses.member");
    if let Some(unknown) = named.iter().find(|it| !PROCESSES.contains(it)) {
        return invalid(format!("{unknown} is not a scaling process"));
    }
    let chosen = PROCESSES.into_iter();
    let chosen = chosen.filter(|it| named.is_empty() || named.contains(it));
    Ok(chosen.map(String::from).collect())
}

fn change_tags(group: &mut ScalingGroup, form: &Form) -> Result<(), Refusal> {
    let mut tags = group.tags.clone();
    for number in 1.. {
        let field = |name| form.get(&format!("Tags.member.{number}.{name}"));
        if field("Key").is_empty() && number > 1 {
            break;
        }
        if field("ResourceId") != Aws::GROUP || field("ResourceType") != "auto-scaling-group" {
            return invalid("A tag must name an existing group");
        }
        if form.get("Action") == "DeleteTags" {
            tags.remove(field("Key"));
        } else {
            tags.insert(field("Key").into(), field("Value").into());
        }
    }
    if tags.len() > MAX_TAGS {
        return refuse(400, "LimitExceeded", "A group has at most 50 tags");
    }
    group.tags = tags;
    Ok(())
}

fn list(name: &str, members: impl IntoIterator<Item = String>) -> String {
    let members = members.into_iter().map(|it| element("member", it));
    element(name, members.collect::<String>())
}

fn member(instance: &Instance) -> Option<String> {
    let health = if instance.healthy {
        "Healthy"
    } else {
        "Unhealthy"
    };
    Some(fields(&[
        ("InstanceId", &instance.id()),
        ("AutoScalingGroupName", &Aws::GROUP),
        ("AvailabilityZone", &instance.machine.zone()),
        ("LifecycleState", &format!("{:?}", instance.lifecycle?)),
        ("HealthStatus", &health),
    ]))
}

fn groups(region: &Region, form: &Form) -> String {
    let group = &region.group;
    let names = form.list("AutoScalingGroupNames.member");
    let tag_keys = form.list("Filters.member.1.Values.member");
    let filtered = form.get("Filters.member.1.Name") == "tag-key";
    // A filter may leave a page empty though more follow.
    if filtered && form.get("NextToken").is_empty() {
        return list("AutoScalingGroups", []) + &fields(&[("NextToken", &"page/2+")]);
    }
    let matches = (names.is_empty() || names.contains(&Aws::GROUP))
        && (!filtered || tag_keys.iter().any(|key| group.tags.contains_key(*key)));
    let suspended = group.suspended.iter();
    let tags = group.tags.iter();
    let content = [
        fields(&[
            ("AutoScalingGroupName", &Aws::GROUP),
            ("MinSize", &group.min),
            ("MaxSize", &group.max),
            ("DesiredCapacity", &group.desired),
        ]),
        list("Instances", region.instances.iter().filter_map(member)),
        list(
            "SuspendedProcesses",
            suspended.map(|it| fields(&[("ProcessName", it)])),
        ),
        list(
            "Tags",
            tags.map(|(key, value)| fields(&[("Key", key), ("Value", value)])),
        ),
    ];
    list("AutoScalingGroups", matches.then(|| content.concat()))
}
