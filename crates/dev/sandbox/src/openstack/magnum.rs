//! The cluster and its node groups. Like Magnum, this accepts requests that it then drops.

use serde_json::{Value, json};

use super::project::{Cluster, Project};
use super::request::{Reply, Request, refuse, reply};
use super::stacks::NodeGroup;

const NAME: &str = "k8s";
const MIN_NODE_COUNT: u64 = 1;

impl Project {
    pub fn magnum(&mut self, request: &Request, cluster: &str, path: &[&str]) -> Reply {
        if cluster != NAME && cluster != self.cluster.uuid {
            return refuse(404, format!("Cluster {cluster} could not be found."));
        }
        if !path.is_empty() && request.minor_version("container-infra") < 9 {
            return refuse(406, "The request needs a later microversion.");
        }
        match (request.method, path) {
            ("GET", []) => {
                let Cluster { uuid, labels, .. } = &self.cluster;
                let status = self.cluster_status();
                reply(
                    200,
                    json!({"uuid": uuid, "name": NAME, "status": status, "labels": labels}),
                )
            }
            ("PATCH", []) => self.set_health(&request.body),
            ("GET", ["nodegroups"]) => {
                let all = self.node_groups.iter().map(|it| self.summary(it)).collect();
                let (page, full) = request.page(all, "uuid", self.max_page_size)?;
                let next = full.then(|| format!("{}/magnum/v1/next", self.origin));
                reply(200, json!({"nodegroups": page, "next": next}))
            }
            ("GET", ["nodegroups", name]) => {
                let Some(group) = self.node_group(name) else {
                    return refuse(404, format!("Nodegroup {name} could not be found."));
                };
                let mut shown = self.summary(&self.node_groups[group]);
                shown["min_node_count"] = MIN_NODE_COUNT.into();
                shown["max_node_count"] = Value::Null;
                reply(200, shown)
            }
            ("POST", ["actions", "resize"]) => self.resize(&request.body),
            _ => refuse(404, "The resource could not be found."),
        }
    }

    fn cluster_status(&self) -> &str {
        let updating = self.stacks.iter().find(|it| it.updating.is_some());
        updating.map_or(&self.cluster.status, |it| it.status())
    }

    fn node_group(&self, name: &str) -> Option<usize> {
        (self.node_groups.iter()).position(|it| it.name == name || it.uuid == name)
    }

    fn summary(&self, group: &NodeGroup) -> Value {
        let stack = &self.stacks[group.stack];
        json!({
            "uuid": group.uuid,
            "name": group.name,
            "role": if group.is_master() { "master" } else { "worker" },
            "node_count": group.count,
            "stack_id": stack.id,
            "status": stack.status(),
        })
    }

    fn resize(&mut self, body: &Value) -> Reply {
        let name = body["nodegroup"].as_str().unwrap_or("default-worker");
        let Some(at) = self.node_group(name) else {
            return refuse(404, format!("Nodegroup {name} could not be found."));
        };
        let Some(count) = body["node_count"]
            .as_u64()
            .filter(|it| *it >= MIN_NODE_COUNT)
        else {
            return refuse(400, "Resizing outside the allowed range.");
        };
        if self.node_groups[at].is_master() {
            return refuse(
                400,
                "Resizing the master nodegroup is not supported by this driver.",
            );
        }
        self.changes.push(body.clone());
        let status = self.cluster_status();
        if self.cluster.resizes_to_drop > 0 {
            self.cluster.resizes_to_drop -= 1;
        } else if status.ends_with("_COMPLETE") || status.starts_with("UPDATE_") {
            let due = self.due();
            let group = &mut self.node_groups[at];
            group.count = count as usize;
            group.removal_list =
                serde_json::from_value(body["nodes_to_remove"].clone()).unwrap_or_default();
            self.stacks[group.stack].updating = Some(due);
        }
        reply(202, json!({"uuid": self.cluster.uuid}))
    }

    fn set_health(&mut self, patch: &Value) -> Reply {
        let mut health = self.cluster.health.clone();
        for change in patch.as_array().into_iter().flatten() {
            match (change["path"].as_str(), change["value"].as_str()) {
                (Some("/health_status"), Some(status @ ("HEALTHY" | "UNHEALTHY" | "UNKNOWN"))) => {
                    health.0 = status.into();
                }
                (Some("/health_status_reason"), Some(text))
                    if let Ok(reason @ Value::Object(_)) = serde_json::from_str(text) =>
                {
                    health.1 = reason;
                }
                _ => return refuse(400, format!("Couldn't apply patch {change}.")),
            }
        }
        if self.cluster_status().ends_with("_COMPLETE") {
            self.cluster.health = health;
        }
        reply(202, json!({"uuid": self.cluster.uuid}))
    }
}
