//! EC2's actions.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::query::{Answer, Form, element, fields, refuse};
use super::region::{Instance, Region, State};
use crate::machine::PowerAction;

/// EC2 may return fewer than were asked for.
const PAGE_SIZE: usize = 2;

pub fn answer(region: &mut Region, form: &Form) -> Answer {
    let ids = form.list("InstanceId");
    if let Some(unknown) = ids.iter().find(|id| region.instance(id).is_none()) {
        let message = format!("The instance ID '{unknown}' does not exist");
        return refuse(400, "InvalidInstanceID.NotFound", message);
    }
    if form.get("Action") == "DescribeInstanceAttribute" {
        let Some(instance) = region.instance(form.get("InstanceId")) else {
            return refuse(400, "InvalidInstanceID.NotFound", "No such instance.");
        };
        let attribute = form.get("Attribute");
        let is_on = attribute == "disableApiStop" && instance.stop_protection;
        return Ok(element(attribute, element("value", is_on)));
    }
    if form.get("Action") == "GetConsoleOutput" {
        return match region.instance(form.get("InstanceId")) {
            Some(it) if it.instance_store && form.get("Latest") == "true" => refuse(
                400,
                "UnsupportedOperation",
                "Latest needs a Nitro instance.",
            ),
            Some(it) => Ok(element(
                "output",
                BASE64_STANDARD.encode(it.machine.console()),
            )),
            None => refuse(400, "InvalidInstanceID.NotFound", "No such instance."),
        };
    }
    if form.get("Action") == "DescribeInstanceStatus" {
        let codes = form.list("Filter.1.Value");
        let has_one = |it: &&Instance| {
            it.events
                .iter()
                .any(|[code, ..]| codes.contains(&code.as_str()))
        };
        return Ok(page(
            "instanceStatusSet",
            region.instances.iter().filter(has_one).map(status),
            form,
        ));
    }
    let is_named = |instance: &Instance| ids.contains(&instance.id());
    if form.get("Action") == "DescribeInstances" {
        if !ids.is_empty() && !form.get("MaxResults").is_empty() {
            return refuse(400, "InvalidParameterCombination", "IDs with MaxResults");
        }
        let instances = region.instances.iter();
        let instances = instances.filter(|it| ids.is_empty() || is_named(it));
        return Ok(page(
            "reservationSet",
            instances
                .filter(|it| passes_filter(it, form))
                .map(reservation),
            form,
        ));
    }
    if ids.is_empty() {
        return refuse(400, "MissingParameter", "InstanceId is required");
    }
    for instance in region.instances.iter_mut().filter(|it| is_named(it)) {
        change(instance, form)?;
    }
    Ok(fields(&[("return", &true)]))
}

fn status(instance: &Instance) -> String {
    let event = |[code, description, at]: &[String; 3]| {
        element(
            "item",
            fields(&[
                ("code", code),
                ("description", description),
                ("notBefore", at),
            ]),
        )
    };
    let events = element(
        "eventsSet",
        instance.events.iter().map(event).collect::<String>(),
    );
    element(
        "item",
        fields(&[
            ("instanceId", &instance.id()),
            ("availabilityZone", &instance.machine.zone()),
        ]) + &events,
    )
}

fn page(name: &str, items: impl Iterator<Item = String>, form: &Form) -> String {
    let from = form.get("NextToken").parse().unwrap_or(0);
    let size = if form.get("MaxResults").is_empty() {
        usize::MAX
    } else {
        PAGE_SIZE
    };
    let mut rest = items.skip(from);
    let shown: String = rest.by_ref().take(size).collect();
    let next = rest.next().map(|_| element("nextToken", from + size));
    element(name, shown) + &next.unwrap_or_default()
}

fn passes_filter(instance: &Instance, form: &Form) -> bool {
    let value = match form.get("Filter.1.Name") {
        "" => return true,
        "instance-id" => Some(instance.id().to_owned()),
        "private-dns-name" => Some(instance.private_dns_name()),
        "tag:Name" => instance.name_tag.clone(),
        _ => None,
    };
    let mut patterns = form.list("Filter.1.Value").into_iter();
    value.is_some_and(|value| patterns.any(|it| fits(it.as_bytes(), value.as_bytes())))
}

/// Case counts. `?` stands for one character, and `*` for any number.
fn fits(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern, text) {
        ([b'*', rest @ ..], _) => (0..=text.len()).any(|at| fits(rest, &text[at..])),
        ([wanted, rest @ ..], [found, more @ ..]) => {
            (wanted == found || *wanted == b'?') && fits(rest, more)
        }
        _ => pattern.is_empty() && text.is_empty(),
    }
}

fn change(instance: &mut Instance, form: &Form) -> Answer {
    use State::*;

    let (machine, state) = (instance.machine.clone(), instance.state);
    let runs = matches!(state, Running | Rebooting | Resetting);
    let (logged, next) = match (form.get("Action"), state) {
        ("RebootInstances", _) if runs => {
            let boots = machine.boots();
            machine.power(PowerAction::Reboot);
            let heeded = machine.boots() > boots;
            (
                PowerAction::Reboot,
                if heeded { Rebooting } else { Resetting },
            )
        }
        ("StopInstances", _) if instance.stop_protection => {
            let message = format!("The instance '{}' may not be stopped.", instance.id());
            return refuse(400, "OperationNotPermitted", message);
        }
        ("StopInstances", _) if instance.spot || instance.instance_store => {
            let why = if instance.spot {
                "is associated with a one-time Spot Instance request"
            } else {
                "does not have an 'ebs' root device type"
            };
            let message = format!(
                "The instance '{}' {why} and cannot be stopped.",
                instance.id()
            );
            return refuse(400, "UnsupportedOperation", message);
        }
        ("StopInstances", _) if runs && form.get("Force") == "true" => {
            (PowerAction::PowerOff, Stopping)
        }
        ("StopInstances", _) if runs => (PowerAction::Shutdown, Stopping),
        ("StartInstances", Stopped) => (PowerAction::PowerOn, Pending),
        ("RebootInstances", Terminated)
        | ("StopInstances", Stopping | Stopped)
        | ("StartInstances", Pending | Running | Rebooting | Resetting)
        | ("TerminateInstances", ShuttingDown | Terminated) => return Ok(String::new()),
        ("TerminateInstances", _) => (PowerAction::Delete, ShuttingDown),
        ("RebootInstances" | "StopInstances" | "StartInstances", _) => {
            let message = format!("The instance '{}' is {}", instance.id(), name(state));
            return refuse(400, "IncorrectInstanceState", message);
        }
        _ => return refuse(400, "InvalidAction", "No such action."),
    };
    machine.log_power_action(logged);
    instance.enter(next);
    Ok(String::new())
}

fn name(state: State) -> &'static str {
    match state {
        State::Pending => "pending",
        State::Running | State::Rebooting | State::Resetting => "running",
        State::Stopping => "stopping",
        State::Stopped => "stopped",
        State::ShuttingDown => "shutting-down",
        State::Terminated => "terminated",
    }
}

fn reservation(instance: &Instance) -> String {
    let machine = &instance.machine;
    let one = |list, content: String| element(list, element("item", content));
    let address = fields(&[("privateIpAddress", &machine.address())]);
    let attachment = fields(&[("deviceIndex", &0), ("attachTime", &instance.created)]);
    let interface =
        element("attachment", attachment) + &one("privateIpAddressesSet", address.clone());
    let root = if instance.instance_store {
        "instance-store"
    } else {
        "ebs"
    };
    let mut content = vec![
        fields(&[
            ("instanceId", &instance.id()),
            ("privateDnsName", &instance.private_dns_name()),
            ("launchTime", &instance.launch_time),
            ("rootDeviceType", &root),
        ]),
        element("instanceState", fields(&[("name", &name(instance.state))])),
        element(
            "placement",
            fields(&[("availabilityZone", &machine.zone())]),
        ),
        address,
        one("networkInterfaceSet", interface),
    ];
    content.extend(instance.spot.then(|| element("instanceLifecycle", "spot")));
    let tags = instance.name_tag.iter();
    content.extend(tags.map(|name| one("tagSet", fields(&[("key", &"Name"), ("value", name)]))));
    element("item", one("instancesSet", content.concat()))
}
