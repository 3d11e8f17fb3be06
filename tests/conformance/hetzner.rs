//! Hetzner Cloud.

use std::time::Duration;

use anyhow::{Result, bail};
use noderepair_cloud::{ErrorKind, LaunchRequest, Lifecycle};
use noderepair_sandbox::{
    Call, Cloud, Fault, Image, Injected, Machine, NodeSpec, Resource, Rule, eventually,
};
use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::trial::request;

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

#[tokio::test]
async fn a_type_image_or_location_that_does_not_exist_is_named() -> Result<()> {
    let project = Hetzner::start()?;
    project.cloud.set_image("77", Image::Working);
    for (server_type, image, location, expected) in [
        ("cx33", "ubuntu-24.04", "sin", None),
        ("2", "77", "1", None),
        (
            "cx333",
            "ubuntu-24.04",
            "fsn1",
            Some("server type \"cx333\""),
        ),
        (
            "cx33",
            "ubunto-24.04",
            "fsn1",
            Some("image \"ubunto-24.04\""),
        ),
        ("cx33", "78", "fsn1", Some("image \"78\"")),
        (
            "cx33",
            "77",
            "fns1",
            Some("\"fns1\" (spec.template.locations), only fsn1, nbg1"),
        ),
    ] {
        let mut spec = project.spec();
        spec["hetzner"]["server"] = json!({"type": server_type, "image": image});
        let mistakes = project
            .connect_as(spec)?
            .check_server(&[location.into()])
            .await?;
        assert_eq!(mistakes.len(), expected.iter().len(), "{mistakes:?}");
        assert!(
            mistakes.concat().contains(expected.unwrap_or_default()),
            "{mistakes:?}"
        );
    }
    project.inject(Fault::Error(404, "not_found").on("GET /server_types"));
    assert!(project.connect()?.check_server(&[]).await.is_err());
    Ok(())
}

#[tokio::test]
async fn deletion_protection_shows_beforehand_and_counts_as_a_lock() -> Result<()> {
    let project = Hetzner::start()?;
    let (provider, (id, machine)) = (project.connect()?, project.machines().remove(0));
    let Lifecycle::Direct(launcher) = provider.lifecycle() else {
        bail!("not a direct provider");
    };
    assert!(provider.limitations(&id).await?.is_empty());
    project.cloud.protect(&machine);
    assert_eq!(
        provider.limitations(&id).await?,
        ["it has deletion protection"]
    );
    assert_eq!(
        launcher.delete(&id).await.map_err(|it| it.kind),
        Err(ErrorKind::Locked)
    );
    Ok(())
}

#[tokio::test]
async fn successors_take_the_places_of_running_servers_in_a_full_placement_group() -> Result<()> {
    let project = Hetzner::start()?;
    let group = project
        .cloud
        .add_resource(Resource::PlacementGroup, "spread");
    let mut spec = project.spec();
    spec["hetzner"]["server"]["placementGroup"] = json!("spread");
    let provider = project.connect_as(spec)?;
    let Lifecycle::Direct(launcher) = provider.lifecycle() else {
        bail!("not a direct provider");
    };
    for index in 0..10 {
        launcher.launch(&request(&format!("old-{index}"))).await?;
    }
    let eleventh = launcher.launch(&request("eleventh")).await;
    assert_eq!(eleventh.map_err(|it| it.kind), Err(ErrorKind::Rejected));

    let old = project.cloud.launches();
    eventually("they run", async || {
        Ok(old.iter().all(|it| it.machine.is_on()))
    })
    .await?;
    let [first, second] = [0, 1].map(|index| LaunchRequest {
        replaces: Some(old[index].machine.provider_id()),
        ..request(&format!("new-{index}"))
    });
    tokio::try_join!(launcher.launch(&first), launcher.launch(&second))?;
    let all = project.cloud.launches();
    assert_eq!(all.len(), 12);
    assert!(all.iter().all(|it| it.request["placement_group"] == group));
    assert!(old.iter().all(|it| it.machine.power_log().is_empty()));
    assert_eq!(project.cloud.calls("POST /servers/*/actions/*").len(), 2);
    Ok(())
}
