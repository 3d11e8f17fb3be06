//! The parts of AWS's XML replies that are read.

use std::net::IpAddr;

use chrono::{DateTime, Utc};
use noderepair_api::printable;
use quick_xml::Reader;
use quick_xml::events::Event;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::id::provider_id;
use crate::{Machine, MachineState, name, time};

/// The root element proves that the API answered this call, and not something in front of it.
pub fn read<T: DeserializeOwned>(body: &[u8], action: &str) -> Result<T, String> {
    let expected = format!("{action}Response");
    let mut reader = Reader::from_reader(body);
    loop {
        match reader.read_event().map_err(|cause| cause.to_string())? {
            Event::Start(root) | Event::Empty(root)
                if root.local_name().as_ref() == expected.as_str() =>
            {
                return quick_xml::de::from_reader(body).map_err(|cause| cause.to_string());
            }
            Event::Start(_) | Event::Empty(_) | Event::Eof => {
                return Err(format!("it is no {expected}"));
            }
            _ => {}
        }
    }
}

#[derive(Deserialize)]
pub struct Accepted {}

#[derive(Deserialize)]
pub struct Console {
    /// In base64.
    #[serde(default)]
    pub output: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Refusal {
    pub code: String,
    #[serde(default)]
    pub message: String,
}

/// EC2 wraps its errors in `Errors`; Auto Scaling does not.
pub fn refusal(body: &[u8]) -> Option<Refusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Wrapper {
        errors: Option<Box<Wrapper>>,
        #[serde(default)]
        error: Vec<Refusal>,
    }
    let outer: Wrapper = quick_xml::de::from_reader(body).ok()?;
    let errors = outer.errors.map_or(outer.error, |inner| inner.error);
    errors.into_iter().next()
}

/// The one attribute that was asked for.
#[derive(Deserialize)]
pub struct Protection {
    #[serde(rename = "disableApiStop", alias = "disableApiTermination")]
    flag: Flag,
}

#[derive(Deserialize)]
struct Flag {
    #[serde(default)]
    value: String,
}

impl Protection {
    pub fn is_on(&self) -> bool {
        self.flag.value == "true"
    }
}

/// A list as EC2 writes one.
#[derive(Deserialize)]
pub struct Items<T> {
    #[serde(default = "Vec::new")]
    pub item: Vec<T>,
}

fn items<T>(list: Option<&Items<T>>) -> impl Iterator<Item = &T> {
    list.into_iter().flat_map(|list| &list.item)
}

/// A list as Auto Scaling writes one.
#[derive(Deserialize)]
pub struct Members<T> {
    #[serde(default = "Vec::new")]
    pub member: Vec<T>,
}

impl<T> Default for Members<T> {
    fn default() -> Self {
        Self { member: Vec::new() }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reservations {
    reservation_set: Items<Reservation>,
    #[serde(default)]
    pub next_token: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    instances_set: Items<Instance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub instance_id: String,
    instance_state: InstanceState,
    placement: Placement,
    private_ip_address: Option<String>,
    ip_address: Option<String>,
    ipv6_address: Option<String>,
    tag_set: Option<Items<InstanceTag>>,
    private_dns_name: Option<String>,
    instance_lifecycle: Option<String>,
    root_device_type: Option<String>,
    network_interface_set: Option<Items<Interface>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Interface {
    attachment: Option<Attachment>,
    private_ip_addresses_set: Option<Items<Address>>,
    ipv6_addresses_set: Option<Items<Address>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attachment {
    attach_time: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Address {
    private_ip_address: Option<String>,
    ipv6_address: Option<String>,
    association: Option<Association>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Association {
    public_ip: Option<String>,
}

#[derive(Deserialize)]
struct InstanceState {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    availability_zone: String,
}

#[derive(Deserialize)]
struct InstanceTag {
    key: String,
    #[serde(default)]
    value: String,
}

impl Reservations {
    pub fn into_instances(self) -> impl Iterator<Item = Instance> {
        let reservations = self.reservation_set.item.into_iter();
        reservations.flat_map(|reservation| reservation.instances_set.item)
    }
}

impl Instance {
    pub fn could_be(&self, node_name: &str) -> bool {
        let tags = items(self.tag_set.as_ref()).filter(|tag| tag.key == "Name");
        let mut names = (tags.map(|tag| &tag.value))
            .chain(&self.private_dns_name)
            .chain([&self.instance_id]);
        names.any(|it| name::could_be(node_name, it))
    }

    fn addresses(&self) -> Vec<IpAddr> {
        let primary = [
            &self.private_ip_address,
            &self.ip_address,
            &self.ipv6_address,
        ];
        let others = items(self.network_interface_set.as_ref())
            .flat_map(|it| [&it.private_ip_addresses_set, &it.ipv6_addresses_set])
            .flat_map(|list| items(list.as_ref()))
            .flat_map(|it| {
                let public = it.association.as_ref().map(|it| &it.public_ip);
                [&it.private_ip_address, &it.ipv6_address]
                    .into_iter()
                    .chain(public)
            });
        let mut addresses = Vec::new();
        for text in primary.into_iter().chain(others).flatten() {
            let address = text.parse().ok().filter(|it| !addresses.contains(it));
            addresses.extend(address);
        }
        addresses
    }

    /// `launchTime` moves with every start. The primary interface is attached once, and first.
    fn created_at(&self) -> Option<DateTime<Utc>> {
        items(self.network_interface_set.as_ref())
            .filter_map(|it| time(it.attachment.as_ref()?.attach_time.as_deref()?))
            .min()
    }

    /// A Spot instance from a persistent request could be stopped, but no group makes such a one.
    fn cannot_stop(&self) -> Option<&'static str> {
        if self.instance_lifecycle.as_deref() == Some("spot") {
            return Some("it is a Spot instance");
        }
        (self.root_device_type.as_deref() == Some("instance-store"))
            .then_some("its root device is an instance store")
    }

    /// `None` once terminated, although EC2 goes on listing it for a while.
    pub fn into_machine(self, scrub: impl Fn(&str) -> String) -> Option<Machine> {
        let state = match self.instance_state.name.as_str() {
            "terminated" => return None,
            "running" => MachineState::Running,
            "stopped" => MachineState::Off,
            other => MachineState::Changing(scrub(other)),
        };
        let (addresses, created_at) = (self.addresses(), self.created_at());
        let cannot_stop = self.cannot_stop().map(String::from);
        let tags = self.tag_set.into_iter().flat_map(|tags| tags.item);
        Some(Machine {
            provider_id: provider_id(&self.placement.availability_zone, &self.instance_id),
            name: self.instance_id,
            state,
            location: Some(printable(&self.placement.availability_zone)),
            addresses,
            labels: tags.map(|tag| (tag.key, tag.value)).collect(),
            created_at,
            cannot_stop,
            node_name: None,
        })
    }
}

/// What every reply of Auto Scaling holds its content in.
#[derive(Deserialize)]
pub struct Described<T> {
    #[serde(
        rename = "DescribeAutoScalingGroupsResult",
        alias = "DescribeAutoScalingInstancesResult",
        alias = "DescribeScalingActivitiesResult"
    )]
    pub result: Page<T>,
}

#[derive(Deserialize)]
pub struct Page<T> {
    #[serde(
        rename = "AutoScalingGroups",
        alias = "AutoScalingInstances",
        alias = "Activities"
    )]
    pub list: Members<T>,
    #[serde(rename = "NextToken", default)]
    pub next_token: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Membership {
    pub instance_id: String,
    pub auto_scaling_group_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ScalingGroup {
    #[serde(rename = "AutoScalingGroupName")]
    pub name: String,
    pub desired_capacity: u32,
    pub min_size: u32,
    pub max_size: u32,
    /// Present while the group is being deleted.
    #[serde(default)]
    pub status: String,
    #[serde(default)]
    desired_capacity_type: String,
    #[serde(default)]
    instances: Members<Member>,
    #[serde(default)]
    suspended_processes: Members<Suspension>,
    #[serde(default)]
    tags: Members<GroupTag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Member {
    pub instance_id: String,
    pub availability_zone: String,
    pub lifecycle_state: String,
    #[serde(default)]
    weighted_capacity: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Suspension {
    process_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GroupTag {
    key: String,
}

impl ScalingGroup {
    /// The instances that count toward the desired capacity.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        const APART: [&str; 5] = ["Terminat", "Detach", "EnteringStandby", "Standby", "Warmed"];
        self.instances.member.iter().filter(|member| {
            let state = &member.lifecycle_state;
            !APART.iter().any(|prefix| state.starts_with(prefix))
        })
    }

    pub fn member(&self, instance_id: &str) -> Option<&Member> {
        self.members()
            .find(|member| member.instance_id == instance_id)
    }

    /// Whether a unit of capacity is one instance.
    pub fn counts_instances(&self) -> bool {
        let weighs_one = |member: &Member| matches!(member.weighted_capacity.as_str(), "" | "1");
        matches!(self.desired_capacity_type.as_str(), "" | "units")
            && self.members().all(weighs_one)
    }

    pub fn has_suspended(&self, process: &str) -> bool {
        let suspended = &self.suspended_processes.member;
        suspended.iter().any(|it| it.process_name == process)
    }

    pub fn tag_keys(&self) -> impl Iterator<Item = &str> {
        self.tags.member.iter().map(|tag| tag.key.as_str())
    }
}

impl Member {
    pub fn is_in_service(&self) -> bool {
        self.lifecycle_state == "InService"
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Activity {
    pub status_code: String,
    pub status_message: Option<String>,
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated};

    use super::*;

    const INSTANCES: &str = "<?xml version=\"1.0\"?><DescribeInstancesResponse><reservationSet>\
        <item><instancesSet><item><instanceId>i-1</instanceId><instanceState><name>stopped</name>\
        </instanceState><placement><availabilityZone>a</availabilityZone></placement></item>\
        </instancesSet></item></reservationSet></DescribeInstancesResponse>";
    const REFUSAL: &str = "<Response><Errors><Error><Code>No</Code></Error></Errors></Response>";

    #[test]
    fn damaged_xml_says_no_more_than_it_holds() {
        check(mutated(&[INSTANCES, REFUSAL]), |body| {
            if let Ok(reply) = read::<Reservations>(body.as_bytes(), "DescribeInstances") {
                assert!(body.contains("DescribeInstancesResponse"));
                let machines = reply.into_instances();
                for machine in machines.filter_map(|it| it.into_machine(str::to_owned)) {
                    assert!(machine.state != MachineState::Off || body.contains("stopped"));
                }
            }
            assert!(refusal(body.as_bytes()).is_none() || body.contains("Code"));
        });
    }

    #[test]
    fn endless_nesting_does_not_overflow_the_stack() {
        assert!(refusal("<Errors>".repeat(100_000).as_bytes()).is_none());
    }
}
