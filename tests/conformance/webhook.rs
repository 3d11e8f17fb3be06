//! The webhook: the suite, and how its errors are read.

use anyhow::Result;
use noderepair_cloud::ErrorKind;
use noderepair_sandbox::{Call, Fault, Injected, Machine, Rule, Webhook};
use serde_json::{Value, json};

use crate::fixture::Fixture;

conformance!(Service);

pub struct Service(Webhook);

impl Fixture for Service {
    fn start() -> Result<Self> {
        Webhook::alone(3).map(Self)
    }

    fn spec(&self) -> Value {
        json!({"webhook": {"secretRef": {"name": "webhook"}, "server": {"size": "small"}}})
    }

    fn secret(&self) -> Vec<(&'static str, String)> {
        vec![
            ("token", self.0.token().into()),
            ("endpoint", self.0.endpoint().into()),
        ]
    }

    fn credentials(&self) -> Vec<String> {
        vec![self.0.token().into()]
    }

    fn machines(&self) -> Vec<(String, Machine)> {
        let machines = self.0.machines().into_iter();
        machines.map(|it| (Webhook::id_of(it.name()), it)).collect()
    }

    fn missing_id(&self) -> String {
        Webhook::id_of("worker-9")
    }

    fn changes(&self) -> usize {
        let actions: usize = self
            .0
            .machines()
            .iter()
            .map(|it| it.power_log().len())
            .sum();
        actions + self.0.launches().len()
    }

    fn inject(&self, rule: Rule) -> Injected {
        self.0.inject(rule)
    }

    fn calls(&self) -> Vec<Call> {
        self.0.calls("*")
    }

    fn limit_machines(&self, limit: usize) {
        self.0.set_machine_limit(limit);
    }

    fn revoke(&self) {
        self.0.revoke();
    }
}

#[tokio::test]
async fn only_the_contracts_own_kind_and_status_make_a_machine_missing() -> Result<()> {
    let service = Service::start()?;
    let provider = service.connect()?;
    for fault in [
        Fault::Error(404, "notFound"),
        Fault::Error(500, "machineNotFound"),
    ] {
        service.inject(fault.on("*").times(1));
        let error = provider.describe(&service.missing_id()).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unknown, "{error}");
    }
    let error = provider.describe("hcloud://1").await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::ForeignId, "{error}");
    Ok(())
}

#[tokio::test]
async fn server_parameters_fail_the_check_of_a_power_only_service() -> Result<()> {
    let service = Service::start()?;
    service.0.make_power_only();
    let error = service.connect()?.check().await.unwrap_err();
    assert!(error.message.contains("launches no machines"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_power_only_service_finds_a_name_by_its_list_or_by_the_k3s_id() -> Result<()> {
    let service = Service::start()?;
    let provider = service.connect()?;
    let named = async || {
        let found = provider.named("worker-3").await?.into_iter();
        anyhow::Ok(found.map(|it| it.provider_id).collect::<Vec<_>>())
    };
    service.0.make_power_only();
    assert_eq!(named().await?, [""; 0]);
    service.0.offer_list();
    assert_eq!(named().await?, [Webhook::id_of("worker-3")]);
    service.0.use_k3s_ids();
    let lists = service.0.calls("GET /v1/machines").len();
    assert_eq!(named().await?, ["k3s://worker-3"]);
    assert_eq!(service.0.calls("GET /v1/machines").len(), lists);
    Ok(())
}
