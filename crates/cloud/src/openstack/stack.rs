//! A Heat stack with everything nested in it, and which of its groups each server is in.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::client::Client;
use super::keystone::Service::Heat;
use super::server::provider_id;
use super::{error, is_uuid};
use crate::{ErrorKind, Result};

/// Heat's default limit on nesting.
const DEPTH: usize = 5;
const SERVER: &str = "OS::Nova::Server";
const VOLUME: &str = "OS::Cinder::Volume";
const GROUPS: [&str; 2] = ["OS::Heat::ResourceGroup", "OS::Heat::AutoScalingGroup"];
/// What Magnum's templates call the volume that a server boots from.
const MAGNUM_ROOT_VOLUME: &str = "kube_node_volume";

#[derive(Deserialize)]
pub(super) struct Stack {
    pub id: String,
    #[serde(rename = "stack_name")]
    pub name: String,
    #[serde(rename = "stack_status")]
    pub status: String,
    #[serde(rename = "stack_status_reason")]
    pub reason: Option<String>,
    #[serde(skip)]
    pub resources: Vec<Resource>,
}

#[derive(Deserialize)]
pub(super) struct Resource {
    #[serde(rename = "resource_name")]
    pub name: String,
    #[serde(rename = "resource_type")]
    pub kind: String,
    #[serde(rename = "resource_status")]
    pub status: String,
    #[serde(rename = "resource_status_reason")]
    reason: Option<String>,
    #[serde(rename = "physical_resource_id")]
    physical_id: Option<String>,
    links: Vec<Link>,
    /// The path from the root stack to the nearest group that holds it; empty if none does.
    #[serde(skip)]
    pub group: String,
}

#[derive(Deserialize)]
struct Link {
    rel: String,
    href: String,
}

impl Resource {
    /// A linked stack as `name/id`. The link's host is never used.
    pub fn linked(&self, rel: &str) -> Option<&str> {
        let link = self.links.iter().find(|link| link.rel == rel)?;
        Some(link.href.rsplit_once("/stacks/")?.1)
    }

    /// The name and ID of the stack that holds it.
    pub fn owner(&self) -> Option<[String; 2]> {
        self.name_and_id("stack")
    }

    /// The name and ID of the stack that it stands for, if it is a group or a template.
    pub fn nested(&self) -> Option<[String; 2]> {
        self.name_and_id("nested")
    }

    pub fn is_group(&self) -> bool {
        GROUPS.contains(&self.kind.as_str())
    }

    fn name_and_id(&self, rel: &str) -> Option<[String; 2]> {
        let (name, id) = self.linked(rel)?.split_once('/')?;
        Some([name, id].map(|it| percent_decode_str(it).decode_utf8_lossy().into()))
    }

    pub fn is(&self, physical_id: &str) -> bool {
        self.physical_id.as_deref() == Some(physical_id)
    }

    /// The provider ID of a server that exists and is not on its way out.
    pub fn member(&self) -> Option<String> {
        let leaving = ["DELETE_IN_PROGRESS", "DELETE_COMPLETE"].contains(&self.status.as_str());
        let id = self.physical_id.as_deref();
        id.filter(|id| is_uuid(id) && !leaving).map(provider_id)
    }
}

impl Stack {
    pub fn servers(&self) -> impl Iterator<Item = &Resource> {
        self.resources.iter().filter(|it| it.kind == SERVER)
    }
}

/// Finds the groups and templates in which a resource is nested.
pub(super) struct Nesting<'a>(HashMap<&'a str, &'a Resource>);

impl<'a> Nesting<'a> {
    pub fn of(resources: &'a [Resource]) -> Self {
        let nested = |it: &'a Resource| Some((it.linked("nested")?, it));
        Self(resources.iter().filter_map(nested).collect())
    }

    /// The resource itself, and then what holds it, nearest first.
    pub fn outward(&self, resource: &'a Resource) -> impl Iterator<Item = &'a Resource> {
        let holder = |it: &&'a Resource| self.0.get(it.linked("stack")?).copied();
        std::iter::successors(Some(resource), holder).take(DEPTH + 1)
    }
}

/// The reason with which a root volume is marked unhealthy, and known after its server has gone.
pub(super) fn root_volume_mark(server_id: &str) -> String {
    format!("Retired by noderepair, with server {server_id}")
}

fn group_paths(resources: &[Resource]) -> Vec<String> {
    let nesting = Nesting::of(resources);
    let path = |resource| {
        let holders = nesting.outward(resource).skip(1);
        let mut names: Vec<_> = (holders.skip_while(|it| !it.is_group()))
            .map(|it| it.name.as_str())
            .collect();
        names.reverse();
        names.join("/")
    };
    resources.iter().map(path).collect()
}

impl Client {
    /// A root stack, without its resources. Reading it by name or ID alone would redirect.
    pub async fn find_stack(&self, reference: &str) -> Result<Stack> {
        #[derive(Deserialize)]
        struct Reply {
            stacks: Vec<Stack>,
        }
        let purpose = format!("find stack {reference}");
        let filter = if is_uuid(reference) { "id" } else { "name" };
        let call = self.call(Heat, &purpose, &["stacks"]);
        let Reply { mut stacks } = call.query(filter, reference).read().await?;
        stacks.retain(|stack| stack.id == reference || stack.name == reference);
        let cause = match stacks.pop() {
            Some(stack) if stacks.is_empty() => return Ok(stack),
            Some(_) => "several stacks have that name; give an ID",
            None => "the project has no such root stack",
        };
        Err(error(ErrorKind::Rejected, &purpose, cause))
    }

    pub async fn stack(&self, reference: &str) -> Result<Stack> {
        #[derive(Deserialize)]
        struct Reply {
            resources: Vec<Resource>,
        }
        let mut stack = self.find_stack(reference).await?;
        let purpose = format!("list the resources of stack {reference}");
        let path = ["stacks", &stack.name, &stack.id, "resources"];
        let call = self.call(Heat, &purpose, &path);
        let Reply { mut resources } = call.query("nested_depth", DEPTH).read().await?;
        for (group, resource) in group_paths(&resources).into_iter().zip(&mut resources) {
            resource.group = group;
        }
        stack.resources = resources;
        Ok(stack)
    }

    pub async fn root_volume_in<'a>(
        &self,
        stack: &'a Stack,
        resource: &Resource,
        server_id: &str,
    ) -> Result<Option<&'a Resource>> {
        let mut volumes = stack.resources.iter().filter(|it| it.kind == VOLUME);
        let Some(server) = self.server(server_id).await? else {
            let beside = |it: &Resource| it.linked("stack") == resource.linked("stack");
            let mark = Some(root_volume_mark(server_id));
            return Ok(volumes
                .find(|it| it.reason == mark || (it.name == MAGNUM_ROOT_VOLUME && beside(it))));
        };
        let root = self.root_volume(&server).await?;
        Ok(root.and_then(|id| volumes.find(|it| it.is(&id))))
    }
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, damaged, text};
    use serde_json::json;

    use super::*;

    fn resource(name: &str, kind: &str, owner: &str, nested: &str) -> serde_json::Value {
        let link = |rel, stack| json!({"rel": rel, "href": format!("https://heat.example/stacks/{stack}")});
        json!({
            "resource_name": name,
            "resource_type": kind,
            "resource_status": "CREATE_COMPLETE",
            "links": [link("stack", owner), link("nested", nested)],
        })
    }

    #[test]
    fn a_link_gives_back_the_stack_that_it_names() {
        check(text(), |name| {
            if let Some(owner) = crate::http::path_of(&[&name, "id"]) {
                let written = resource("node", SERVER, &owner, "other/id");
                let resource: Resource = serde_json::from_value(written).unwrap();
                assert_eq!(resource.owner(), Some([name, "id".into()]));
            }
        });
    }

    #[test]
    fn links_that_are_damaged_or_go_in_a_circle_end_in_a_group_or_in_none() {
        let circle = json!([
            resource("workers", GROUPS[0], "b/2", "a/1"),
            resource("0", "member.yaml", "a/1", "b/2"),
            resource("node", SERVER, "b/2", "c/3"),
        ]);
        check(damaged(circle), |written| {
            let resources: Vec<Resource> = serde_json::from_value(written).unwrap_or_default();
            let groups = resources.iter().filter(|it| it.kind == GROUPS[0]);
            let groups: Vec<_> = groups.map(|it| &it.name).collect();
            for path in group_paths(&resources) {
                assert!(path.is_empty() || groups.iter().any(|name| path.ends_with(*name)));
            }
        });
    }
}
