//! Hetzner Cloud.

use std::time::Duration;

use anyhow::Result;
use noderepair_sandbox::{Call, Cloud, Injected, Machine, NodeSpec, Rule};
use serde_json::{Value, json};

use crate::fixture::Fixture;

conformance!(Hetzner);

pub struct Hetzner {
    cloud: Cloud,
    first: Vec<Machine>,
}

impl Fixture for Hetzner {
    fn start() -> Result<Self> {
        let cloud = Cloud::alone()?;
        cloud.set_action_delay(Duration::ZERO);
        cloud.set_max_page_size(2);
        let names = ["worker-1", "worker-2", "worker-3"];
        let first = names.map(|name| cloud.add_server(NodeSpec::new(name)));
        let first = first.into_iter().collect::<Result<_>>()?;
        Ok(Self { cloud, first })
    }

    fn spec(&self) -> Value {
        json!({"hetzner": {
            "secretRef": {"name": "hcloud"},
            "server": {"type": "cx33", "image": "ubuntu-24.04"},
        }})
    }

    fn secret(&self) -> Vec<(&'static str, String)> {
        vec![
            ("token", self.cloud.token().into()),
            ("endpoint", self.cloud.endpoint().into()),
        ]
    }

    fn credentials(&self) -> Vec<String> {
        vec![self.cloud.token().into()]
    }

    fn machines(&self) -> Vec<(String, Machine)> {
        let launched = self.cloud.launches().into_iter().map(|it| it.machine);
        let all = self.first.iter().cloned().chain(launched);
        all.map(|it| (it.provider_id(), it)).collect()
    }

    fn missing_id(&self) -> String {
        "hcloud://404".into()
    }

    fn changes(&self) -> usize {
        let actions = self.machines().into_iter();
        let actions: usize = actions.map(|(_, it)| it.power_log().len()).sum();
        actions + self.cloud.launches().len()
    }

    fn inject(&self, rule: Rule) -> Injected {
        self.cloud.inject(rule)
    }

    fn calls(&self) -> Vec<Call> {
        self.cloud.calls("*")
    }

    fn limit_machines(&self, limit: usize) {
        self.cloud.set_server_limit(limit);
    }

    fn revoke(&self) {
        self.cloud.revoke_token();
    }
}
