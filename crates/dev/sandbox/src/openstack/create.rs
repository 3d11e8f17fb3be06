//! Creating a server, and what one can be made from.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::project::{FULL_ZONE, Project, Task, Volume, ZONE};
use super::request::{Reply, Request, refuse, reply};
use crate::node_spec::NodeSpec;

const FLAVOR: &str = "3";
pub const IMAGE: &str = "0b9f6a52-7c1e-4d83-a5f0-3e2d1c4b5a69";
const NETWORK: &str = "c4d8e2f1-5a6b-4c7d-9e0f-1a2b3c4d5e6f";

pub fn flavors() -> Reply {
    let all = json!([{"id": "2", "name": "m1.small"}, {"id": FLAVOR, "name": "m1.medium"}]);
    reply(200, json!({ "flavors": all }))
}

pub fn zones() -> Reply {
    let zone = |name| json!({"zoneName": name, "zoneState": {"available": true}, "hosts": null});
    let all = [ZONE, FULL_ZONE].map(zone);
    reply(200, json!({ "availabilityZoneInfo": all }))
}

pub fn images(request: &Request) -> Reply {
    reply(
        200,
        json!({"images": if_named(request, IMAGE, "kubernetes")}),
    )
}

pub fn networks(request: &Request) -> Reply {
    reply(
        200,
        json!({"networks": if_named(request, NETWORK, "cluster")}),
    )
}

fn if_named(request: &Request, id: &str, name: &str) -> Vec<Value> {
    let wanted = request.query.get("name").is_none_or(|it| it == name);
    Vec::from_iter(wanted.then(|| json!({"id": id, "name": name})))
}

impl Project {
    pub fn create_server(&mut self, request: &Request) -> Reply {
        let body = &request.body["server"];
        let disk = &body["block_device_mapping_v2"][0];
        let image = if disk.is_null() {
            &body["imageRef"]
        } else {
            &disk["uuid"]
        };
        let plain = |key: &String| {
            key.chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_:. ".contains(c))
        };
        let metadata = body["metadata"].as_object().cloned().unwrap_or_default();
        let encoded = body["user_data"].as_str().unwrap_or_default();
        let user_data = BASE64_STANDARD.decode(encoded);
        let zone = &body["availability_zone"];
        let rules = [
            ("name", body["name"].is_string()),
            ("flavorRef", body["flavorRef"] == FLAVOR),
            ("imageRef", image == IMAGE),
            (
                "networks",
                body["networks"] == "auto" || body["networks"] == json!([{"uuid": NETWORK}]),
            ),
            ("metadata", metadata.keys().all(plain)),
            ("user_data", user_data.is_ok() && encoded.len() <= 65_535),
            (
                "availability_zone",
                zone.is_null()
                    || zone == FULL_ZONE
                    || zone.as_str().and_then(|it| it.split(':').next()) == Some(ZONE),
            ),
            (
                "volume_type",
                disk["volume_type"].is_null() || request.minor_version("compute") >= 67,
            ),
        ];
        if let Some((field, _)) = rules.iter().find(|(_, holds)| !holds) {
            return refuse(400, format!("Invalid input for field/attribute {field}."));
        }
        let existing = self.servers.iter().filter(|it| !it.machine.is_deleted());
        let (used, quota) = (existing.count(), self.instance_quota);
        if used >= quota {
            let figures = format!("Requested 1, but already used {used} of {quota} instances");
            return refuse(403, format!("Quota exceeded for instances: {figures}"));
        }
        if self.cores_are_spent {
            let figures = "Requested 2, but already used 20 of 20 cores";
            return refuse(403, format!("Quota exceeded for cores: {figures}"));
        }
        let node = NodeSpec::new(body["name"].as_str().unwrap_or_default());
        let due = self.due();
        let server = self.add(
            node,
            &String::from_utf8_lossy(&user_data.unwrap_or_default()),
        );
        server.metadata = metadata.into();
        server.has_no_host = zone == FULL_ZONE;
        server.task = Some((Task::Build, due));
        let id = server.id.clone();
        if !disk.is_null() {
            self.volumes
                .push(Volume::root(&id, disk["delete_on_termination"] == true));
        }
        self.changes.push(request.body.clone());
        reply(202, json!({"server": {"id": id}}))
    }
}
