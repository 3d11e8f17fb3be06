//! An emulator of one OpenStack project: Keystone, Nova, and a Magnum cluster built by Heat.

mod create;
mod heat;
mod keystone;
mod magnum;
mod nova;
mod project;
mod request;
mod routes;
mod stacks;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use self::project::{Project, Server, Volume};
use self::stacks::Member;
use crate::fault::{Call, Injected, Rule, Traffic};
use crate::host::network::listen;
use crate::machine::rack::Rack;
use crate::machine::{Machine, PowerAction};
use crate::manifests::NAMESPACE;
use crate::node_spec::NodeSpec;
use crate::sandbox::Sandbox;
use crate::serve;

/// The emulated project. It has the flavor `m1.medium`, the image `kubernetes`, the network
/// `cluster`, the zone `nova`, and the Magnum cluster `k8s`, whose root stack is `k8s-stack`.
/// A server that is launched in the zone `full` finds no host.
///
/// Paths begin with `/identity/v3`, `/compute/v2.1`, `/image/v2`, `/network/v2.0`, `/heat/v1/*` and
/// `/magnum/v1`.
#[derive(Clone)]
pub struct OpenStack(Arc<Shared>);

struct Shared {
    project: Mutex<Project>,
    traffic: Traffic,
}

impl Sandbox {
    /// Starts an emulated OpenStack whose machines join this cluster. The Secret
    /// `noderepair/openstack` leads the operator to it.
    pub async fn start_openstack(&self) -> Result<OpenStack> {
        let runtime = &self._background.handle;
        let cloud = OpenStack::serve(self.cloud.rack(), self.host(), runtime)?;
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "openstack", "namespace": NAMESPACE},
            "stringData": {"clouds.yaml": cloud.clouds_yaml()},
        });
        self.apply(secret).await?;
        Ok(cloud)
    }
}

impl OpenStack {
    /// Starts with no Kubernetes, on the current runtime.
    pub fn alone() -> Result<Self> {
        Self::serve(Rack::alone(), Ipv4Addr::LOCALHOST, &Handle::current())
    }

    fn serve(rack: Rack, host: Ipv4Addr, runtime: &Handle) -> Result<Self> {
        let (listener, address) = listen(host)?;
        let cloud = Self(Arc::new(Shared {
            project: Mutex::new(Project::new(rack, format!("http://{address}"))),
            traffic: Traffic::default(),
        }));
        let router = routes::router(cloud.clone());
        runtime.spawn(serve::accept(listener, move |stream| {
            serve::connection(stream, router.clone())
        }));
        Ok(cloud)
    }

    fn with<T>(&self, change: impl FnOnce(&mut Project) -> T) -> T {
        change(&mut self.0.project.lock())
    }

    fn with_server<T>(
        &self,
        machine: &Machine,
        change: impl FnOnce(&mut Server) -> T,
    ) -> Result<T> {
        self.with(|project| {
            let server = project
                .servers
                .iter_mut()
                .find(|it| it.machine.id() == machine.id());
            server.map(change).context("no such server")
        })
    }

    fn with_member(&self, machine: &Machine, change: impl FnOnce(&mut Member)) -> Result<()> {
        let server = self.server_id(machine)?;
        self.with(|project| {
            let member = project.members().find(|it| it.server == server);
            member.map(change).context("no such member")
        })
    }

    /// Credentials with a password.
    pub fn clouds_yaml(&self) -> String {
        let auth = json!({
            "auth_url": self.with(|it| format!("{}/identity", it.origin)),
            "username": keystone::USER,
            "password": self.secret(),
            "user_domain_name": "Default",
            "project_id": keystone::PROJECT,
        });
        format!("clouds:\n  main:\n    region_name: RegionOne\n    auth: {auth}\n")
    }

    /// Credentials with an application credential.
    pub fn cloud_conf(&self) -> String {
        format!(
            "[Global]\nauth-url={}/identity/v3\nregion=RegionOne\n\
             application-credential-id={}\napplication-credential-secret=\"{}\"\n",
            self.with(|it| it.origin.clone()),
            keystone::USER,
            self.secret()
        )
    }

    /// The password, which is also the application credential's secret.
    pub fn secret(&self) -> String {
        self.with(|it| it.keystone.secret.clone())
    }

    /// The tokens that have been issued, and not ended.
    pub fn tokens(&self) -> Vec<String> {
        self.with(|it| it.keystone.tokens.keys().cloned().collect())
    }

    /// Ends every token issued so far.
    pub fn expire_tokens(&self) {
        self.with(|it| it.keystone.tokens.clear());
    }

    /// Sets how long Keystone says that later tokens last. The default is an hour.
    pub fn set_token_life(&self, life: Duration) {
        self.with(|it| it.keystone.life = life);
    }

    /// Refuses the credentials and their tokens from now on.
    pub fn revoke(&self) {
        self.with(|it| it.keystone.revoked = true);
        self.expire_tokens();
    }

    /// Puts a fault in force.
    pub fn inject(&self, rule: Rule) -> Injected {
        self.0.traffic.inject(rule)
    }

    /// The calls so far that match a pattern (see [`Call::matches`]); `*` gives them all.
    pub fn calls(&self, pattern: &str) -> Vec<Call> {
        self.0.traffic.calls(pattern)
    }

    /// The bodies of the accepted requests to change a server or a group, oldest first.
    pub fn changes(&self) -> Vec<Value> {
        self.with(|it| it.changes.clone())
    }

    /// Sets how long later actions and stack updates run. The default is 300 ms.
    pub fn set_action_delay(&self, delay: Duration) {
        self.with(|it| it.delay = delay);
    }

    /// Sets the most entries that a page of a list holds. The default is 1000.
    pub fn set_max_page_size(&self, size: usize) {
        self.with(|it| it.max_page_size = size);
    }

    /// Adds a running server that belongs to no stack, and does not wait for its Node.
    pub fn add_server(&self, node: NodeSpec) -> Machine {
        self.with(|it| it.add_running(node).machine.clone())
    }

    /// Adds a running server, with a root volume, to a node group, which it makes if need be.
    /// `default-master` and `default-worker` share the root stack; any other has its own.
    pub fn add_member(&self, node_group: &str, node: NodeSpec) -> Machine {
        self.with(|it| it.add_member(node_group, node))
    }

    /// Every machine there has been, with its provider ID, oldest first.
    pub fn machines(&self) -> Vec<(String, Machine)> {
        let entry = |it: &Server| (format!("openstack:///{}", it.id), it.machine.clone());
        self.with(|it| it.servers.iter().map(entry).collect())
    }

    /// The UUID of a machine's server.
    pub fn server_id(&self, machine: &Machine) -> Result<String> {
        self.with_server(machine, |it| it.id.clone())
    }

    /// Attaches a new volume that outlives the server, and returns its ID.
    pub fn attach_volume(&self, machine: &Machine) -> Result<String> {
        let server = self.server_id(machine)?;
        let volume = Volume::data(&server);
        let id = volume.id.clone();
        self.with(|it| it.volumes.push(volume));
        Ok(id)
    }

    /// The IDs of the volumes that exist.
    pub fn volumes(&self) -> Vec<String> {
        self.with(|it| it.volumes.iter().map(|it| it.id.clone()).collect())
    }

    /// How many volumes have been detached from a machine that had power.
    pub fn live_detachments(&self) -> usize {
        self.with(|it| it.live_detachments)
    }

    /// Crashes a machine and puts its server in ERROR, which a hard reboot mends.
    pub fn crash(&self, machine: &Machine, fault: &str) -> Result<()> {
        machine.power(PowerAction::PowerOff);
        self.with_server(machine, |it| it.fault = Some(fault.into()))
    }

    /// Cuts a server's host off: power actions are accepted and never finish.
    pub fn lose_host(&self, machine: &Machine) -> Result<()> {
        self.with_server(machine, |it| it.host_lost = true)
    }

    /// Locks a server against every action.
    pub fn lock(&self, machine: &Machine) -> Result<()> {
        self.with_server(machine, |it| it.locked = true)
    }

    /// While set, new servers end in ERROR with this message.
    pub fn set_launch_fault(&self, fault: Option<&str>) {
        self.with(|it| it.launch_fault = fault.map(Into::into));
    }

    /// From now on, creating a server fails for the project's quota of cores.
    pub fn spend_cores(&self) {
        self.with(|it| it.cores_are_spent = true);
    }

    /// While this many servers exist, creating another fails for the project's quota.
    pub fn set_instance_quota(&self, quota: usize) {
        self.with(|it| it.instance_quota = quota);
    }

    /// Marks a resource of a machine's member unhealthy, so that any update replaces it:
    /// `kube-node`, `kube_node_volume`, a master's `etcd_volume`, or `member` for all of it.
    pub fn mark_unhealthy(&self, machine: &Machine, resource: &str) -> Result<()> {
        self.with_member(machine, |it| it.marked.push(resource.into()))
    }

    /// Leaves things as a check of the stack does that finds fault with a machine's server: it,
    /// and everything that holds it, is CHECK_FAILED.
    pub fn fail_stack_check(&self, machine: &Machine) -> Result<()> {
        self.with_member(machine, Member::fail_check)
    }

    /// Takes back every mark and failed check in a machine's member.
    pub fn mark_healthy(&self, machine: &Machine) -> Result<()> {
        self.with_member(machine, Member::mend)
    }

    /// The IDs of the masters' etcd volumes.
    pub fn etcd_volumes(&self) -> Vec<String> {
        self.with(|it| {
            it.members()
                .filter_map(|it| it.etcd_volume.clone())
                .collect()
        })
    }

    /// Sets the cluster's status, such as `UPDATE_IN_PROGRESS`, which no update then changes.
    pub fn set_cluster_status(&self, status: &str) {
        self.with(|it| it.cluster.status = status.into());
    }

    /// Sets a label of the cluster.
    pub fn set_cluster_label(&self, key: &str, value: &str) {
        self.with(|it| it.cluster.labels[key] = value.into());
    }

    /// Makes Magnum answer this many resizes with 202, and do nothing.
    pub fn drop_resizes(&self, count: usize) {
        self.with(|it| it.cluster.resizes_to_drop = count);
    }

    /// The cluster's `health_status` and `health_status_reason`.
    pub fn cluster_health(&self) -> (String, Value) {
        self.with(|it| it.cluster.health.clone())
    }
}
