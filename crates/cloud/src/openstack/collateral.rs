//! What an update of a stack would replace besides the server that it is meant for.
//!
//! Heat updates every nested stack along with the root, and replaces the failed resources that it
//! meets. A resize by Magnum is such an update too.

use std::ptr;

use serde::Deserialize;

use super::client::Client;
use super::keystone::Service::Heat;
use super::stack::{Nesting, Resource, Stack};
use crate::Result;

const CHECK_FAILED: &str = "CHECK_FAILED";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Removal {
    /// The server's member of its group is deleted, with all that is in it.
    Resize,
    /// The server and its root volume are built anew, and its other volumes are meant to stay.
    Rebuild,
}

impl Client {
    pub async fn collateral(
        &self,
        stack: &Stack,
        server_id: &str,
        removal: Removal,
    ) -> Result<Option<String>> {
        let server = stack.servers().find(|it| it.is(server_id));
        let Some(server) = server.filter(|_| stack.resources.iter().any(has_failed)) else {
            return Ok(None);
        };
        let root_volume = match removal {
            Removal::Resize => None,
            Removal::Rebuild => self.root_volume_in(stack, server, server_id).await?,
        };
        for failed in failed_bystanders(stack, server, root_volume, removal) {
            if self.is_replaced(failed).await? {
                return Ok(Some(self.warning(stack, failed)));
            }
        }
        Ok(None)
    }

    /// A group or template that has only taken on the failure of something in it is updated in
    /// place. One that was marked unhealthy itself is replaced as a whole.
    async fn is_replaced(&self, failed: &Resource) -> Result<bool> {
        #[derive(Deserialize)]
        struct Reply {
            stack: Stack,
        }
        let Some([name, id]) = failed.nested() else {
            return Ok(true);
        };
        if failed.status != CHECK_FAILED {
            return Ok(false);
        }
        let purpose = self.scrub(&format!("read stack {name}"));
        let call = self.call(Heat, &purpose, &["stacks", &name, &id]);
        let Reply { stack } = call.query("resolve_outputs", false).read().await?;
        Ok(stack.status != CHECK_FAILED)
    }

    fn warning(&self, stack: &Stack, failed: &Resource) -> String {
        let nesting = Nesting::of(&stack.resources);
        let mut path: Vec<_> = nesting.outward(failed).map(|it| &*it.name).collect();
        path.reverse();
        let cure = match failed.owner() {
            Some([_, id]) if failed.status == CHECK_FAILED => format!(
                "If it is sound, run: openstack stack resource mark unhealthy --reset {}",
                self.scrub(&format!("{id} {}", failed.name))
            ),
            _ => "Drain the node that it belongs to, if any, and update the stack by hand.".into(),
        };
        let [stack, path, status] =
            [&stack.name, &path.join("/"), &failed.status].map(|it| self.scrub(it));
        format!("Updating stack {stack} would also replace {path}, which is {status}. {cure}")
    }
}

/// The failed resources that are, or hold, anything which is not meant to go with the server.
fn failed_bystanders<'a>(
    stack: &'a Stack,
    server: &'a Resource,
    root_volume: Option<&'a Resource>,
    removal: Removal,
) -> Vec<&'a Resource> {
    let nesting = Nesting::of(&stack.resources);
    let is_in =
        |it: &'a Resource, holder: &'a Resource| nesting.outward(it).any(|it| ptr::eq(it, holder));
    // The server's member of its group, unless it shares that with another server.
    let member = (nesting.outward(server).zip(nesting.outward(server).skip(1)))
        .find_map(|(member, holder)| holder.is_group().then_some(member))
        .filter(|member| stack.servers().filter(|it| is_in(it, member)).count() == 1)
        .unwrap_or(server);
    let may_go = |it: &'a Resource| {
        (is_in(it, member) && (removal == Removal::Resize || !is_volume(it)))
            || root_volume.is_some_and(|root| is_in(it, root))
    };
    let all = || stack.resources.iter();
    (all().filter(|it| has_failed(it)))
        .filter(|failed| all().any(|it| is_in(it, failed) && !may_go(it)))
        .collect()
}

/// What was never created has served nobody, and trying it again destroys nothing.
fn has_failed(resource: &Resource) -> bool {
    resource.status.ends_with("_FAILED") && resource.status != "CREATE_FAILED"
}

/// Also under an alias such as `Magnum::Optional::Etcd::Volume`.
fn is_volume(resource: &Resource) -> bool {
    resource.kind.ends_with("::Volume")
}
