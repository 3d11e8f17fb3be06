//! `POST /servers`.

use http::StatusCode;
use serde_json::{Value, json};

use super::actions::Command;
use super::catalog::{Catalog, LOCATIONS, Resource, SERVER_TYPES};
use super::project::{Project, Server};
use super::reply::{Refusal, Reply};
use crate::machine::rack::Rack;
use crate::node_spec::NodeSpec;
use crate::objects::elements;

const MAX_USER_DATA: usize = 32 * 1024;
const MAX_PLACED_SERVERS: usize = 10;

pub fn create_server(project: &mut Project, rack: &Rack, body: &[u8]) -> Reply {
    let request: Value = serde_json::from_slice(body)
        .map_err(|_| Refusal::new(StatusCode::BAD_REQUEST, "json_error", "invalid JSON"))?;
    let text = |field: &str| request[field].as_str().unwrap_or_default();
    let location = request["location"].as_str().unwrap_or(LOCATIONS[0]);
    require(
        is_hostname(text("name")),
        "name",
        "must be a valid hostname",
    )?;
    require(
        SERVER_TYPES.contains(&text("server_type")),
        "server_type",
        "unknown server type",
    )?;
    require(
        LOCATIONS.contains(&location),
        "location",
        "unknown location",
    )?;
    require(
        text("user_data").len() <= MAX_USER_DATA,
        "user_data",
        "is longer than 32 KiB",
    )?;
    let mut labels = request["labels"].as_object().into_iter().flatten();
    require(
        labels.all(|(key, value)| is_label(key, value)),
        "labels",
        "invalid label",
    )?;
    check_references(&project.catalog, &request)?;
    let image = project.catalog.images.get(text("image"));
    let image = *image.ok_or_else(|| Refusal::invalid("image", "unknown image"))?;
    if project.has_server_named(text("name")) {
        return Err(Refusal::name_taken());
    }
    check_room(project, &request)?;
    if project.catalog.in_maintenance.contains(location) {
        let message = "cannot perform operation due to maintenance";
        return Err(Refusal::new(StatusCode::FORBIDDEN, "maintenance", message));
    }
    if project.catalog.sold_out.get(location) == Some(&true) {
        let message = format!(
            "server type {} is unavailable in {location}",
            text("server_type")
        );
        return Err(Refusal::new(
            StatusCode::PRECONDITION_FAILED,
            "resource_unavailable",
            &message,
        ));
    }

    let mut node = NodeSpec::new(text("name")).zone(location);
    if !project.provider_ids {
        node = node.without_provider_id();
    }
    let machine = rack.add(node, image, text("user_data"));
    machine.set_boot_delay(project.boot_delay);
    let action = project.begin(machine.clone(), Command::Create)?;
    let has_ssh_key = elements(&request["ssh_keys"]).next().is_some();
    let server = Server::new(machine, Some(request));
    let reply = json!({
        "server": project.describe(&server),
        "action": action,
        "next_actions": [],
        "root_password": (!has_ssh_key).then(|| hex::encode(rand::random::<[u8; 10]>())),
    });
    project.history.push(server);
    Ok((StatusCode::CREATED, reply))
}

fn check_room(project: &Project, request: &Value) -> Result<(), Refusal> {
    if project.servers().count() >= project.server_limit {
        let (code, message) = ("resource_limit_exceeded", "server limit reached");
        return Err(Refusal::new(StatusCode::FORBIDDEN, code, message));
    }
    let group = &request["placement_group"];
    let placed = project
        .servers()
        .filter(|it| project.placement_group(it) == Some(group));
    if !group.is_null() && placed.count() >= MAX_PLACED_SERVERS {
        return Err(Refusal::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "placement_group_member_limit_reached",
            &format!("placement group with ID {group} contains already 10 servers"),
        ));
    }
    Ok(())
}

fn check_references(catalog: &Catalog, request: &Value) -> Result<(), Refusal> {
    let check = |field, kind, reference: &Value| {
        require(
            catalog.contains(kind, reference),
            field,
            &format!("{reference} not found"),
        )
    };
    elements(&request["ssh_keys"]).try_for_each(|key| check("ssh_keys", Resource::SshKey, key))?;
    elements(&request["networks"]).try_for_each(|id| check("networks", Resource::Network, id))?;
    elements(&request["firewalls"])
        .try_for_each(|entry| check("firewalls", Resource::Firewall, &entry["firewall"]))?;
    match &request["placement_group"] {
        Value::Null => Ok(()),
        id => check("placement_group", Resource::PlacementGroup, id),
    }
}

fn require(holds: bool, field: &str, problem: &str) -> Result<(), Refusal> {
    holds
        .then_some(())
        .ok_or_else(|| Refusal::invalid(field, problem))
}

/// Up to 63 letters and digits, with `punctuation` allowed except at the ends.
fn is_word(text: &str, punctuation: &[char]) -> bool {
    (1..=63).contains(&text.len())
        && text.trim_matches(punctuation) == text
        && text
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || punctuation.contains(&it))
}

fn is_hostname(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(|label| is_word(label, &['-']))
}

fn is_label(key: &str, value: &Value) -> bool {
    let is_name = |text| is_word(text, &['-', '_', '.']);
    let key_is_valid = match key.split_once('/') {
        Some((prefix, name)) => prefix != "hetzner.cloud" && is_hostname(prefix) && is_name(name),
        None => is_name(key),
    };
    key_is_valid
        && value
            .as_str()
            .is_some_and(|value| value.is_empty() || is_name(value))
}
