//! OpenStack, once for each service that can own the servers, and what is peculiar to them.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use noderepair_cloud::{
    ErrorKind, Grouper, LaunchRequest, Launcher, Lifecycle, MachineState, PowerAction, Provider,
};
use noderepair_sandbox::{Call, Fault, Injected, Machine, NodeSpec, OpenStack, Rule, eventually};
use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::forgery::Forgery;

pub const NOVA: u8 = 0;
const MAGNUM: u8 = 1;
const HEAT: u8 = 2;

mod nova {
    conformance!(super::Project<{ super::NOVA }>);
}

mod magnum {
    conformance!(super::Project<{ super::MAGNUM }>);
}

mod heat {
    conformance!(super::Project<{ super::HEAT }>);
}

pub struct Project<const OWNER: u8>(OpenStack);

impl<const OWNER: u8> Fixture for Project<OWNER> {
    fn start() -> Result<Self> {
        let cloud = OpenStack::alone()?;
        cloud.set_action_delay(Duration::ZERO);
        cloud.set_max_page_size(2);
        for node in ["node-1", "node-2", "node-3"].map(NodeSpec::new) {
            match OWNER {
                NOVA => cloud.add_server(node),
                MAGNUM => cloud.add_member("large", node),
                _ => cloud.add_member("default-master", node),
            };
        }
        Ok(Self(cloud))
    }

    fn spec(&self) -> Value {
        let server = json!({"flavor": "m1.medium", "image": "kubernetes", "networks": ["cluster"]});
        let (key, settings) = match OWNER {
            NOVA => ("server", server),
            MAGNUM => ("magnum", json!({"cluster": "k8s"})),
            _ => ("heat", json!({"stack": "k8s-stack"})),
        };
        json!({"openstack": {"secretRef": {"name": "openstack"}, key: settings}})
    }

    fn secret(&self) -> Vec<(&'static str, String)> {
        match OWNER {
            MAGNUM => vec![("cloud.conf", self.0.cloud_conf())],
            _ => vec![("clouds.yaml", self.0.clouds_yaml())],
        }
    }

    fn credentials(&self) -> Vec<String> {
        [vec![self.0.secret()], self.0.tokens()].concat()
    }

    fn machines(&self) -> Vec<(String, Machine)> {
        self.0.machines()
    }

    fn missing_id(&self) -> String {
        "openstack:///00000000-0000-4000-8000-000000000404".into()
    }

    fn changes(&self) -> usize {
        self.0.changes().len()
    }

    fn inject(&self, rule: Rule) -> Injected {
        self.0.inject(rule)
    }

    fn calls(&self) -> Vec<Call> {
        self.0.calls("*")
    }

    fn expire_tokens(&self) {
        self.0.expire_tokens();
    }

    fn limit_machines(&self, limit: usize) {
        self.0.set_instance_quota(limit);
    }

    fn revoke(&self) {
        self.0.revoke();
    }
}

fn launcher(provider: &dyn Provider) -> Result<&dyn Launcher> {
    match provider.lifecycle() {
        Lifecycle::Direct(launcher) => Ok(launcher),
        _ => bail!("not a direct provider"),
    }
}

fn grouper(provider: &dyn Provider) -> Result<&dyn Grouper> {
    match provider.lifecycle() {
        Lifecycle::Group(grouper) => Ok(grouper),
        _ => bail!("not a group provider"),
    }
}

#[tokio::test]
async fn a_token_is_shared_until_it_is_about_to_expire() -> Result<()> {
    let project = Project::<NOVA>::start()?;
    let logins = || project.0.calls("POST /identity/**").len();
    let provider = project.connect()?;
    tokio::try_join!(provider.check(), provider.check(), provider.check())?;
    assert_eq!(logins(), 1);

    project.0.set_token_life(Duration::from_secs(1));
    let provider = project.connect()?;
    provider.check().await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    project.0.set_token_life(Duration::from_hours(1));
    let before = project.calls().len();
    provider.check().await?;
    assert!(project.calls()[before].matches("POST /identity/**"));
    Ok(())
}

#[tokio::test]
async fn a_recreated_node_is_not_taken_for_an_earlier_launch() -> Result<()> {
    let project = Project::<NOVA>::start()?;
    let request = LaunchRequest {
        name: "node-1".into(),
        labels: [("noderepair.dev/launch".into(), "a1".into())].into(),
        location: None,
        user_data: "#cloud-config\n".into(),
        replaces: None,
    };
    let provider = project.connect()?;
    for _ in 0..2 {
        let machine = launcher(&*provider)?.launch(&request).await?;
        assert_eq!(machine.provider_id, project.machines()[3].0);
        assert_eq!(machine.labels, request.labels);
    }
    Ok(())
}

#[tokio::test]
async fn a_quota_of_cores_is_want_of_room_only_if_a_server_of_that_flavor_is_replaced() -> Result<()>
{
    let project = Project::<NOVA>::start()?;
    let provider = project.connect()?;
    project.0.spend_cores();
    let old = project.machines()[0].0.clone();
    for (replaces, kind) in [(Some(old), ErrorKind::NoRoom), (None, ErrorKind::OverQuota)] {
        let request = LaunchRequest {
            replaces,
            ..crate::trial::request("new-1")
        };
        let refusal = launcher(&*provider)?.launch(&request).await.err();
        assert_eq!(refusal.map(|it| it.kind), Some(kind));
    }
    Ok(())
}

#[tokio::test]
async fn volumes_are_detached_only_from_a_server_that_is_off() -> Result<()> {
    let project = Project::<NOVA>::start()?;
    let (provider, machines) = (project.connect()?, project.machines());
    let (running, stopped) = (&machines[0], &machines[1]);
    let volumes = [
        project.0.attach_volume(&running.1)?,
        project.0.attach_volume(&stopped.1)?,
    ];
    provider.power(&stopped.0, PowerAction::Off).await?;
    for (id, machine) in [running, stopped] {
        launcher(&*provider)?.delete(id).await?;
        eventually("it is deleted", async || Ok(machine.is_deleted())).await?;
    }
    let changes = project.0.changes();
    let detached: Vec<_> = changes
        .iter()
        .filter_map(|it| it["detach"].as_str())
        .collect();
    assert_eq!(detached, [&volumes[1]]);
    assert_eq!(project.0.volumes(), volumes);
    Ok(())
}

#[tokio::test]
async fn a_server_that_is_only_stopping_or_in_another_region_is_not_called_off() -> Result<()> {
    let project = Project::<NOVA>::start()?;
    let (provider, (id, machine)) = (project.connect()?, project.machines().remove(0));
    project.0.lose_host(&machine)?;
    provider.power(&id, PowerAction::Off).await?;
    provider.power(&id, PowerAction::Off).await?;
    let here = id.replace("///", "//RegionOne/");
    let state = provider.describe(&here).await?.context("gone")?.state;
    assert_eq!(state, MachineState::Changing("powering-off".into()));

    for foreign in [id.replace("///", "//RegionTwo/"), "openstack:///..".into()] {
        let error = provider.describe(&foreign).await.err().context("found")?;
        assert_eq!(error.kind, ErrorKind::ForeignId);
    }
    Ok(())
}

#[tokio::test]
async fn a_resize_never_names_a_server_that_its_group_has_lost() -> Result<()> {
    let project = Project::<MAGNUM>::start()?;
    // These put the last node group on the list's second page.
    project
        .0
        .add_member("default-master", NodeSpec::new("master"));
    project
        .0
        .add_member("default-worker", NodeSpec::new("other"));
    let (provider, machines) = (project.connect()?, project.machines());
    let (magnum, victim, other) = (grouper(&*provider)?, &machines[0].0, &machines[4].0);
    let default = magnum.group_of(other).await?.context("no group")?;
    assert_eq!(default.members, [other.as_str()]);
    let stale = magnum.group_of(victim).await?.context("no group")?;
    for stranger in [other, &project.missing_id(), ""] {
        assert!(magnum.remove(&stale, stranger, true).await.is_err());
    }
    assert_eq!(project.changes(), 0);

    magnum.remove(&stale, victim, true).await?;
    magnum.remove(&stale, victim, true).await?;
    // It would put the old count back.
    let error = magnum.remove(&stale, &machines[1].0, false).await.err();
    assert_eq!(error.context("sent")?.kind, ErrorKind::Unavailable);
    assert_eq!(project.changes(), 1);
    let members = magnum.group(&stale.id).await?.members;
    assert_eq!(members, stale.members[1..]);
    Ok(())
}

#[tokio::test]
async fn a_stack_is_not_updated_while_another_server_is_marked() -> Result<()> {
    let project = Project::<HEAT>::start()?;
    let (provider, machines) = (project.connect()?, project.machines());
    let heat = grouper(&*provider)?;
    let group = heat.group_of(&machines[0].0).await?.context("no group")?;
    project.inject(
        Fault::Error(503, "down")
            .on("PATCH /heat/v1/*/stacks/*/*")
            .times(1),
    );
    assert!(heat.remove(&group, &machines[0].0, false).await.is_err());

    let error = heat.remove(&group, &machines[1].0, false).await.err();
    let error = error.context("sent")?;
    assert!(error.message.contains("would also replace"), "{error}");
    assert_eq!(project.changes(), 0);
    Ok(())
}

#[tokio::test]
async fn no_removal_has_heat_replace_what_is_not_the_servers_own() -> Result<()> {
    const MASTER: usize = 0;
    const WORKER: usize = 2;
    // Who is removed, whose resource has failed, which one, and what the refusal names.
    let cases = [
        (WORKER, 3, "kube-node", Some("kube_minions/1/kube-node")),
        (WORKER, 3, "member", Some("kube_minions/1,")),
        (WORKER, 3, "check", Some("kube_minions/1/kube-node")),
        (
            WORKER,
            1,
            "kube_node_volume",
            Some("kube_masters/1/kube_node_volume"),
        ),
        (MASTER, 1, "etcd_volume", Some("kube_masters/1/etcd_volume")),
        (MASTER, 3, "member", Some("kube_minions/1,")),
        (
            MASTER,
            MASTER,
            "etcd_volume",
            Some("kube_masters/0/etcd_volume"),
        ),
        (MASTER, MASTER, "check", None),
        (WORKER, WORKER, "check", None),
        (WORKER, WORKER, "member", None),
        // Another node group has a stack of its own.
        (WORKER, 4, "kube-node", None),
    ];
    for case @ (victim, owner, resource, named) in cases {
        let cloud = OpenStack::alone()?;
        cloud.set_action_delay(Duration::ZERO);
        let groups = [
            "default-master",
            "default-master",
            "default-worker",
            "default-worker",
            "large",
        ];
        for (index, group) in groups.into_iter().enumerate() {
            cloud.add_member(group, NodeSpec::new(format!("node-{index}")));
        }
        let (machines, etcd_volumes) = (cloud.machines(), cloud.etcd_volumes());
        match resource {
            "check" => cloud.fail_stack_check(&machines[owner].1)?,
            _ => cloud.mark_unhealthy(&machines[owner].1, resource)?,
        }
        let provider = Project::<MAGNUM>(cloud.clone()).connect()?;
        let (magnum, id) = (grouper(&*provider)?, &machines[victim].0);
        let group = magnum.group_of(id).await?.context("no group")?;
        let harm = magnum.collateral(&group, id).await?;
        let removal = magnum.remove(&group, id, false).await;
        match named {
            Some(path) => {
                assert!(
                    harm.as_ref().is_some_and(|it| it.contains(path)),
                    "{case:?}: {harm:?}"
                );
                assert_eq!(removal.map_err(|it| it.kind), Err(ErrorKind::Rejected));
                assert!(cloud.calls("PATCH").is_empty() && cloud.changes().is_empty());
            }
            None => {
                assert_eq!((harm, removal), (None, Ok(())), "{case:?}");
                eventually("it is gone", async || Ok(machines[victim].1.is_deleted())).await?;
                assert_eq!(machines.iter().filter(|it| it.1.is_deleted()).count(), 1);
                assert_eq!(cloud.etcd_volumes(), etcd_volumes);
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_name_from_the_cloud_cannot_turn_a_detachment_into_another_call() -> Result<()> {
    for (name, sent) in [("..", None), ("../../a?b#c", Some("..%2F..%2Fa%3Fb%23c"))] {
        let project = Project::<NOVA>::start()?;
        let (provider, (id, machine)) = (project.connect()?, project.machines().remove(0));
        let volume = project.0.attach_volume(&machine)?;
        provider.power(&id, PowerAction::Off).await?;
        eventually("it is off", async || Ok(!machine.is_on())).await?;
        project.inject(Forgery::Renamed(volume, name).fault().on("GET /compute/**"));
        project.inject(Fault::Error(500, "down").on("DELETE"));
        assert!(launcher(&*provider)?.delete(&id).await.is_err());

        let deletions = project.0.calls("DELETE");
        let names = deletions
            .iter()
            .map(|it| it.path.split_once("/os-volume_attachments/"));
        let names: Vec<_> = names.map(|it| it.map(|(_, name)| name)).collect();
        assert_eq!(names, Vec::from_iter(sent.map(Some)), "{deletions:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_refused_power_action_tells_a_state_from_a_lock_and_from_permissions() -> Result<()> {
    let project = Project::<NOVA>::start()?;
    let (provider, machines) = (project.connect()?, project.machines());
    let [(stuck, on_lost_host), (locked, machine), (other, _)] = &machines[..] else {
        bail!("not three servers");
    };
    project.0.lose_host(on_lost_host)?;
    provider.power(stuck, PowerAction::Off).await?;
    project.0.lock(machine)?;
    let forbidden = format!(
        "POST /**/{}/action",
        other.trim_start_matches("openstack:///")
    );
    project.inject(Fault::Error(403, "Forbidden").on(&forbidden));
    for (id, kind, limitations) in [
        (stuck, ErrorKind::Conflict, ""),
        (locked, ErrorKind::Locked, "it is locked"),
        (other, ErrorKind::Credentials, ""),
    ] {
        let outcome = provider.power(id, PowerAction::Reset).await;
        assert_eq!(outcome.map_err(|it| it.kind), Err(kind));
        assert_eq!(provider.limitations(id).await?.concat(), limitations);
    }
    Ok(())
}

#[tokio::test]
async fn a_flavor_image_or_zone_that_does_not_exist_is_named() -> Result<()> {
    let project = Project::<NOVA>::start()?;
    assert!(
        project
            .connect()?
            .check_server(&["nova".into()])
            .await?
            .is_empty()
    );
    let mut spec = project.spec();
    spec["openstack"]["server"] = json!({"flavor": "m1.huge", "image": "k8s"});
    let provider = project.connect_as(spec)?;
    assert_eq!(
        provider
            .check_server(&["nova".into(), "nvoa".into()])
            .await?,
        [
            "OpenStack has no flavor \"m1.huge\" (spec.provider.openstack.server.flavor), only m1.small, m1.medium.",
            "OpenStack has no image \"k8s\" (spec.provider.openstack.server.image).",
            "OpenStack has no availability zone \"nvoa\" (spec.template.locations), only nova, full.",
        ]
    );
    Ok(())
}

#[tokio::test]
async fn a_group_replaces_a_member_that_was_force_deleted_on_a_lost_host() -> Result<()> {
    async fn case<const OWNER: u8>() -> Result<()> {
        let project = Project::<OWNER>::start()?;
        let (provider, (id, machine)) = (project.connect()?, project.machines().remove(0));
        let owner = grouper(&*provider)?;
        project.0.lose_host(&machine)?;
        provider.power(&id, PowerAction::Off).await?;
        owner.force_delete(&id).await?;
        eventually("it is gone", async || {
            Ok(provider.describe(&id).await?.is_none())
        })
        .await?;
        owner.force_delete(&id).await?;

        let group = owner.group_of(&id).await?.context("no group")?;
        owner.remove(&group, &id, false).await?;
        eventually("it has a successor", async || {
            let members = owner.group(&group.id).await?.members;
            Ok(members.len() == 3 && !members.contains(&id))
        })
        .await?;
        assert_eq!(project.machines().len(), 4);
        Ok(())
    }
    tokio::try_join!(case::<MAGNUM>(), case::<HEAT>()).map(drop)
}
