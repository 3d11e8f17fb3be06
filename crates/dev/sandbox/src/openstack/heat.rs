//! Stacks shaped like Magnum's: resource groups of nested stacks, each with a server and its disk.

use std::time::Instant;

use serde_json::{Value, json};

use super::keystone::PROJECT;
use super::project::{Project, Volume};
use super::request::{Reply, Request, refuse, reply};
use super::stacks::{Member, NodeGroup, SERVER, Stack};
use crate::machine::{Machine, random_uuid};
use crate::node_spec::NodeSpec;

const VOLUME: &str = "kube_node_volume";
const ETCD_VOLUME: &str = "etcd_volume";
/// Stands for the member itself, whose name is its index.
const MEMBER: &str = "member";

impl Project {
    pub fn members(&mut self) -> impl Iterator<Item = &mut Member> {
        self.node_groups.iter_mut().flat_map(|it| &mut it.members)
    }

    /// Whether a check has failed in the nested stack with this ID, if there is one.
    fn check_failed(&self, id: &str) -> Option<bool> {
        let groups = self.node_groups.iter();
        let members = groups.clone().flat_map(|it| &it.members);
        (groups.map(|it| (&it.uuid, it.check_failed())))
            .chain(members.map(|it| (&it.stack_id, it.check_failed)))
            .find_map(|(own, failed)| (own == id).then_some(failed))
    }

    pub fn add_member(&mut self, name: &str, node: NodeSpec) -> Machine {
        let known = self.node_groups.iter().position(|it| it.name == name);
        let group = known.unwrap_or(self.node_groups.len());
        if known.is_none() {
            let mut stack = 0;
            if !name.starts_with("default-") {
                stack = self.stacks.len();
                self.stacks.push(Stack::new(&format!("k8s-{name}")));
            }
            self.node_groups.push(NodeGroup {
                uuid: random_uuid(),
                name: name.into(),
                stack,
                count: 0,
                removal_list: Vec::new(),
                members: Vec::new(),
                node: node.clone(),
                next_index: 0,
            });
        }
        self.node_groups[group].count += 1;
        self.grow(group, node)
    }

    fn grow(&mut self, group: usize, node: NodeSpec) -> Machine {
        let (machine, server, volume) = self.build(node.clone());
        let group = &mut self.node_groups[group];
        group.members.push(Member {
            index: group.next_index,
            stack_id: random_uuid(),
            node,
            server,
            volume,
            etcd_volume: group.is_master().then(random_uuid),
            marked: Vec::new(),
            check_failed: false,
        });
        group.next_index += 1;
        machine
    }

    fn build(&mut self, node: NodeSpec) -> (Machine, String, String) {
        let server = self.add_running(node);
        let (machine, id) = (server.machine.clone(), server.id.clone());
        let volume = self.volumes.push_mut(Volume::root(&id, true));
        (machine, id, volume.id.clone())
    }

    pub fn heat(&mut self, request: &Request, path: &[&str]) -> Reply {
        let root = |name, id| {
            self.stacks
                .iter()
                .position(|it| it.name == name && it.id == id)
        };
        match (request.method, path) {
            ("GET", []) => {
                let allows =
                    |key, value: &String| request.query.get(key).is_none_or(|it| it == value);
                let stacks = (self.stacks.iter())
                    .filter(|it| allows("id", &it.id) && allows("name", &it.name))
                    .map(|it| json!({"id": it.id, "stack_name": it.name, "stack_status": it.status()}));
                reply(200, json!({"stacks": Value::from_iter(stacks)}))
            }
            ("GET", [name, id, "resources"]) if let Some(stack) = root(*name, *id) => {
                let depth = request
                    .query
                    .get("nested_depth")
                    .and_then(|it| it.parse().ok());
                reply(
                    200,
                    json!({"resources": self.resources(stack, depth.unwrap_or(0))}),
                )
            }
            ("GET", [name, id]) if let Some(failed) = self.check_failed(id) => {
                let status = if failed {
                    "CHECK_FAILED"
                } else {
                    "CREATE_COMPLETE"
                };
                let stack = json!({"id": id, "stack_name": name, "stack_status": status});
                reply(200, json!({ "stack": stack }))
            }
            ("PATCH", [name, id]) if let Some(stack) = root(*name, *id) => {
                self.stacks[stack].updating = Some(self.due());
                self.changes.push(json!({ "update": name }));
                reply(202, Value::Null)
            }
            ("PATCH", [_, id, "resources", name @ (SERVER | VOLUME | ETCD_VOLUME)]) => {
                let Some(member) = self.members().find(|it| it.stack_id == *id) else {
                    return refuse(404, format!("The Resource ({name}) could not be found."));
                };
                member.marked.retain(|it| it != name);
                match request.body["mark_unhealthy"].as_bool() {
                    Some(true) => member.marked.push((*name).into()),
                    Some(false) => {}
                    None => return refuse(400, "Missing mandatory (mark_unhealthy) key"),
                }
                reply(200, json!({}))
            }
            _ => refuse(404, "The Stack could not be found."),
        }
    }

    fn resources(&self, stack: usize, depth: usize) -> Vec<Value> {
        let link = |rel, stack: &str| json!({"rel": rel, "href": format!("{}/heat/v1/{PROJECT}/stacks/{stack}", self.origin)});
        let resource = |name: &str, kind, id: &str, marked, links: Value| {
            json!({
                "resource_name": name,
                "resource_type": kind,
                "resource_status": if marked { "CHECK_FAILED" } else { "CREATE_COMPLETE" },
                "physical_resource_id": id,
                "links": links,
            })
        };
        let Stack { id, name, .. } = &self.stacks[stack];
        let mut all = Vec::new();
        for group in self.node_groups.iter().filter(|it| it.stack == stack) {
            let title = if group.is_master() {
                "kube_masters"
            } else {
                "kube_minions"
            };
            let nested = format!("{name}-{title}/{}", group.uuid);
            let links = json!([
                link("stack", &format!("{name}/{id}")),
                link("nested", &nested)
            ]);
            all.push(resource(
                title,
                "OS::Heat::ResourceGroup",
                &group.uuid,
                group.check_failed(),
                links,
            ));
            for member in group.members.iter().filter(|_| depth >= 1) {
                let index = member.index.to_string();
                let own = format!("{name}-{title}-{index}/{}", member.stack_id);
                let links = json!([link("stack", &nested), link("nested", &own)]);
                all.push(resource(
                    &index,
                    "file:///node.yaml",
                    &member.stack_id,
                    member.check_failed || member.is_marked(MEMBER),
                    links,
                ));
                let leaves = [
                    (SERVER, "OS::Nova::Server", &member.server),
                    (VOLUME, "OS::Cinder::Volume", &member.volume),
                ];
                let etcd = (member.etcd_volume.iter())
                    .map(|id| (ETCD_VOLUME, "Magnum::Optional::Etcd::Volume", id));
                for (name, kind, id) in leaves.into_iter().chain(etcd).filter(|_| depth >= 2) {
                    let marked = member.is_marked(name);
                    all.push(resource(
                        name,
                        kind,
                        id,
                        marked,
                        json!([link("stack", &own)]),
                    ));
                }
            }
        }
        all
    }

    pub fn finish_updates(&mut self, now: Instant) {
        for stack in 0..self.stacks.len() {
            if self.stacks[stack]
                .updating
                .take_if(|due| *due <= now)
                .is_some()
            {
                for group in 0..self.node_groups.len() {
                    if self.node_groups[group].stack == stack {
                        self.converge(group);
                    }
                }
            }
        }
    }

    /// Every update does this, whatever it was asked for.
    fn replace_marked(&mut self, member: &mut Member) {
        let [server, volume, etcd_volume] = [SERVER, VOLUME, ETCD_VOLUME]
            .map(|name| member.is_marked(name) || member.is_marked(MEMBER));
        member.mend();
        if etcd_volume && let Some(id) = &mut member.etcd_volume {
            *id = random_uuid();
        }
        if server || volume {
            self.destroy(&member.server);
        }
        // The old disk went with its server, so the new one boots only if that is replaced too.
        if volume {
            (_, member.server, member.volume) = self.build(member.node.clone());
        }
    }

    /// As in Heat, an unknown ID is ignored, and the last member pays for a lower count.
    fn converge(&mut self, at: usize) {
        let group = &mut self.node_groups[at];
        let listed = |it: &mut Member| group.removal_list.contains(&it.server);
        let mut leaving: Vec<_> = group.members.extract_if(.., listed).collect();
        leaving.extend(group.members.drain(group.count.min(group.members.len())..));
        for member in leaving {
            self.destroy(&member.server);
        }
        let mut members = std::mem::take(&mut self.node_groups[at].members);
        for member in &mut members {
            self.replace_marked(member);
        }
        self.node_groups[at].members = members;
        while let group = &self.node_groups[at]
            && group.members.len() < group.count
        {
            let name = format!("{}-{}", group.name, group.next_index);
            self.grow(
                at,
                NodeSpec {
                    name,
                    ..group.node.clone()
                },
            );
        }
    }
}
