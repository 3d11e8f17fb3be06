//! An emulator of EC2 and Auto Scaling with one group, which owns its simulated machines.

mod auth;
mod ec2;
mod query;
mod region;
mod routes;
mod scaling;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use self::auth::Keys;
use self::region::{Instance, Region, ZONE};
use crate::fault::{Call, Injected, Rule, Traffic};
use crate::host::network::listen;
use crate::machine::Machine;
use crate::machine::rack::Rack;
use crate::{NAMESPACE, Sandbox, serve};

const TICK: Duration = Duration::from_millis(50);

/// The emulated region. Its group `workers` names each Node after its instance, and labels it
/// `pool=workers`. It replaces a member that stops or reboots, unless told not to.
#[derive(Clone)]
pub struct Aws(Arc<Shared>);

struct Shared {
    endpoint: String,
    keys: Mutex<Keys>,
    region: Mutex<Region>,
    traffic: Traffic,
}

/// The Auto Scaling group at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScalingGroup {
    /// Its minimum size.
    pub min: usize,
    /// Its desired capacity.
    pub desired: usize,
    /// Its maximum size.
    pub max: usize,
    /// Its suspended processes.
    pub suspended: BTreeSet<String>,
    /// Its tags.
    pub tags: BTreeMap<String, String>,
}

impl Aws {
    /// The region's name.
    pub const REGION: &str = "eu-central-1";
    /// The group's name.
    pub const GROUP: &str = "workers";
    /// The service account token that STS and the Pod Identity agent accept.
    pub const POD_TOKEN: &str = "sandbox-service-account-token";

    /// Starts a group of this size, which may shrink and grow by one, and waits for its Nodes.
    /// The Secret `noderepair/aws` leads to it.
    pub async fn start(sandbox: &Sandbox, size: usize) -> Result<Self> {
        Self::start_in(sandbox, size, &[ZONE]).await
    }

    /// The same over these zones. Each new instance goes to the first with the fewest members.
    pub async fn start_in(sandbox: &Sandbox, size: usize, zones: &[&str]) -> Result<Self> {
        let (rack, host) = (sandbox.cloud.rack(), sandbox.host());
        let region = Region::new(rack, size, zones, Duration::from_millis(300));
        let aws = Self::serve(region, host, &sandbox._background.handle)?;
        let data: BTreeMap<_, _> = aws.secret().into_iter().collect();
        let metadata = json!({"name": "aws", "namespace": NAMESPACE});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
        sandbox.apply(secret).await?;
        for machine in aws.machines() {
            let ready = sandbox.wait_for_condition("node", machine.name(), "Ready", "True");
            ready.await?;
        }
        Ok(aws)
    }

    /// Starts the same with no Kubernetes and no delays, on the current runtime.
    pub fn alone(size: usize) -> Result<Self> {
        let region = Region::new(Rack::alone(), size, &[ZONE], Duration::ZERO);
        Self::serve(region, Ipv4Addr::LOCALHOST, &Handle::current())
    }

    fn serve(region: Region, host: Ipv4Addr, runtime: &Handle) -> Result<Self> {
        let (listener, address) = listen(host)?;
        let aws = Self(Arc::new(Shared {
            endpoint: format!("http://{address}"),
            keys: Mutex::new(Keys::new()),
            region: Mutex::new(region),
            traffic: Traffic::default(),
        }));
        let router = routes::router(aws.clone());
        runtime.spawn(serve::accept(listener, move |stream| {
            serve::connection(stream, router.clone())
        }));
        runtime.spawn(keep_time(Arc::downgrade(&aws.0)));
        Ok(aws)
    }

    /// The URL of EC2, Auto Scaling and STS. The Pod Identity agent is at `/v1/credentials`.
    pub fn endpoint(&self) -> &str {
        &self.0.endpoint
    }

    /// A NodeSet's `spec.provider`.
    pub fn provider() -> Value {
        json!({"aws": {"region": Self::REGION, "secretRef": {"name": "aws"}}})
    }

    /// The keys and values of the Secret.
    pub fn secret(&self) -> Vec<(&'static str, String)> {
        let (id, secret) = self.0.keys.lock().user();
        vec![
            ("AWS_ACCESS_KEY_ID", id),
            ("AWS_SECRET_ACCESS_KEY", secret),
            ("endpoint", self.0.endpoint.clone()),
        ]
    }

    /// Refuses the Secret's access key from now on.
    pub fn revoke_key(&self) {
        self.0.keys.lock().revoke_user();
    }

    /// Sets how long the sessions that pods get from now on last. The default is an hour.
    pub fn set_session_length(&self, length: Duration) {
        self.0.keys.lock().sessions_last = length;
    }

    /// Puts a fault in force. A call is matched as `GET /DescribeX`, or else as `POST /Action`.
    pub fn inject(&self, rule: Rule) -> Injected {
        self.0.traffic.inject(rule)
    }

    /// The calls so far that match a pattern (see [`Aws::inject`]); `*` gives them all.
    pub fn calls(&self, pattern: &str) -> Vec<Call> {
        self.0.traffic.calls(pattern)
    }

    /// How many requests have changed an instance or the group, its tags aside.
    pub fn changes(&self) -> usize {
        self.0.region.lock().changes
    }

    /// Every machine there has been, oldest first. Each is named by its instance ID.
    pub fn machines(&self) -> Vec<Machine> {
        let region = self.0.region.lock();
        let instances = region.instances.iter();
        instances.map(|it| it.machine.clone()).collect()
    }

    /// The providerID of an instance's Node, in the zone that a group has by default.
    pub fn provider_id(instance: &str) -> String {
        format!("aws:///{ZONE}/{instance}")
    }

    /// The instances that the group has and is not parting with, oldest first.
    pub fn members(&self) -> Vec<String> {
        let region = self.0.region.lock();
        region.members().map(|it| it.id().to_owned()).collect()
    }

    /// The group as it is now.
    pub fn group(&self) -> ScalingGroup {
        self.0.region.lock().group.clone()
    }

    /// Changes the group as its owner would. A group that is too big loses its oldest members.
    pub fn change_group(&self, change: impl FnOnce(&mut ScalingGroup)) {
        change(&mut self.0.region.lock().group);
    }

    /// Terminates a member and lowers the desired capacity, as an autoscaler does.
    pub fn scale_in(&self, instance: &str) {
        let mut region = self.0.region.lock();
        region.group.desired -= 1;
        region.terminate(instance);
    }

    /// Marks a member unhealthy, as a failed status check does.
    pub fn fail_health_check(&self, instance: &str) {
        self.change_instance(instance, |it| it.healthy = false);
    }

    /// Makes it a Spot instance from a one-time request, which cannot be stopped.
    pub fn make_spot(&self, instance: &str) {
        self.change_instance(instance, |it| it.spot = true);
    }

    /// Gives it an instance store for its root device, so that it cannot be stopped.
    pub fn make_instance_store(&self, instance: &str) {
        self.change_instance(instance, |it| it.instance_store = true);
    }

    /// Gives it stop protection.
    pub fn protect(&self, instance: &str) {
        self.change_instance(instance, |it| it.stop_protection = true);
    }

    /// Schedules an event, such as `instance-retirement`, for a time in RFC 3339.
    pub fn schedule(&self, instance: &str, code: &str, description: &str, not_before: &str) {
        self.change_instance(instance, |it| {
            it.events
                .push([code, description, not_before].map(Into::into))
        });
    }

    /// Sets an instance's tag `Name`.
    pub fn set_name_tag(&self, instance: &str, name: &str) {
        self.change_instance(instance, |it| it.name_tag = Some(name.into()));
    }

    fn change_instance(&self, id: &str, change: impl FnOnce(&mut Instance)) {
        if let Some(instance) = self.0.region.lock().instance(id) {
            change(instance);
        }
    }

    /// Sets how long each change of state takes, those under way included.
    pub fn set_delay(&self, delay: Duration) {
        self.0.region.lock().delay = delay;
    }

    /// While set, the group's launches fail with this message.
    pub fn set_launch_failure(&self, message: Option<&str>) {
        self.0.region.lock().launch_failure = message.map(Into::into);
    }
}

async fn keep_time(shared: Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        shared.region.lock().advance();
        tokio::time::sleep(TICK).await;
    }
}
