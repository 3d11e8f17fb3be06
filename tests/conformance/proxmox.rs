//! Proxmox VE: the suite, and the guards against taking one VM for another.

use anyhow::{Context, Result, bail};
use noderepair_cloud::{ErrorKind, Launcher, Lifecycle, MachineState, PowerAction, Provider};
use noderepair_sandbox::{Call, Fault, Injected, Machine, PowerAction as Done, Proxmox, Rule};
use serde_json::Value;

use crate::fixture::Fixture;
use crate::trial::request;

conformance!(Cluster);

pub struct Cluster(Proxmox);

impl Fixture for Cluster {
    fn start() -> Result<Self> {
        Proxmox::alone(3).map(Self)
    }

    fn spec(&self) -> Value {
        Proxmox::provider()
    }

    fn secret(&self) -> Vec<(&'static str, String)> {
        vec![
            ("endpoint", self.0.endpoint().into()),
            ("token", self.0.token()),
        ]
    }

    fn credentials(&self) -> Vec<String> {
        Vec::from_iter(self.0.token().split('=').nth(1).map(Into::into))
    }

    fn machines(&self) -> Vec<(String, Machine)> {
        self.0
            .machines()
            .into_iter()
            .map(|it| (format!("proxmox://{}", it.system_uuid()), it))
            .collect()
    }

    fn missing_id(&self) -> String {
        "proxmox://00000000-0000-4000-8000-000000000404".into()
    }

    fn changes(&self) -> usize {
        self.0.changes()
    }

    fn inject(&self, rule: Rule) -> Injected {
        self.0.inject(rule)
    }

    fn calls(&self) -> Vec<Call> {
        self.0.calls("*")
    }

    fn limit_machines(&self, limit: usize) {
        self.0.set_vm_limit(limit);
    }

    fn revoke(&self) {
        self.0.revoke();
    }
}

fn launcher(provider: &dyn Provider) -> Result<&dyn Launcher> {
    match provider.lifecycle() {
        Lifecycle::Direct(launcher) => Ok(launcher),
        _ => bail!("it does not launch"),
    }
}

async fn state(provider: &dyn Provider, id: &str) -> Result<MachineState> {
    Ok(provider.describe(id).await?.context("called gone")?.state)
}

#[tokio::test]
async fn a_vm_is_followed_to_another_host_and_never_to_a_reused_id_or_a_copy() -> Result<()> {
    let cluster = Cluster::start()?;
    let (provider, (id, machine), pve) =
        (cluster.connect()?, cluster.machines().remove(0), &cluster.0);
    assert_eq!(state(&*provider, &id).await?, MachineState::Running);
    pve.change_vm(100, |vm| vm.host = "pve2".into());
    provider
        .power(&format!("{id}/100"), PowerAction::Reset)
        .await?;
    assert_eq!(machine.power_log(), [Done::Reset]);

    let error = provider
        .power(&format!("{id}/101"), PowerAction::Off)
        .await
        .unwrap_err();
    assert!(error.message.contains("names VM 101"), "{error}");

    let original = pve.vms().remove(0).1;
    pve.change_vm(99, |copy| {
        (copy.host, copy.config) = (original.host, original.config)
    });
    let error = provider.describe(&id).await.unwrap_err();
    assert!(error.message.contains("99, 100 all have it"), "{error}");

    for vmid in [99, 100] {
        pve.change_vm(vmid, |vm| {
            vm.set(
                "smbios1",
                &format!("uuid=00000000-0000-4000-8000-{vmid:012}"),
            )
        });
    }
    for id in [format!("{id}/100"), id] {
        assert_eq!(provider.describe(&id).await?, None);
        provider.power(&id, PowerAction::Off).await.unwrap_err();
        launcher(&*provider)?.delete(&id).await?;
    }
    assert_eq!(pve.changes(), 1);
    Ok(())
}

#[tokio::test]
async fn a_lost_host_proves_nothing_and_holds_up_no_other() -> Result<()> {
    let cluster = Cluster::start()?;
    let (seasoned, all) = (cluster.connect()?, cluster.machines());
    seasoned.describe(&all[0].0).await?;
    cluster.0.change_vm(100, |vm| vm.host = "pve2".into());
    cluster.0.set_lost_host(Some("pve2"));
    all[0].1.power(Done::PowerOff);
    for provider in [seasoned, cluster.connect()?] {
        for id in [format!("{}/100", all[0].0), all[0].0.clone()] {
            let error = provider.describe(&id).await.unwrap_err();
            assert!(
                error.message.contains("host pve2 does not answer"),
                "{error}"
            );
            assert_eq!(launcher(&*provider)?.delete(&id).await, Err(error));
        }
        assert_eq!(state(&*provider, &all[1].0).await?, MachineState::Running);
        let mut there = request("new-1");
        there.location = Some("pve2".into());
        assert_eq!(
            launcher(&*provider)?.launch(&there).await.unwrap_err().kind,
            ErrorKind::SoldOut
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_stopped_vm_is_off_only_if_nothing_is_going_to_start_it() -> Result<()> {
    let cluster = Cluster::start()?;
    let (provider, (id, machine)) = (cluster.connect()?, cluster.machines().remove(0));
    machine.power(Done::PowerOff);
    cluster
        .0
        .change_vm(100, |vm| vm.ha_state = Some("started".into()));
    assert!(matches!(
        state(&*provider, &id).await?,
        MachineState::Changing(_)
    ));
    provider.power(&id, PowerAction::Off).await?;
    assert_eq!(state(&*provider, &id).await?, MachineState::Off);
    cluster.0.change_vm(100, |vm| vm.set("lock", "suspended"));
    assert!(matches!(
        state(&*provider, &id).await?,
        MachineState::Changing(_)
    ));
    Ok(())
}

#[tokio::test]
async fn a_lock_that_comes_after_the_last_read_fails_the_task_by_name() -> Result<()> {
    let cluster = Cluster::start()?;
    let (provider, id) = (
        cluster.connect()?,
        format!("{}/100", cluster.machines()[0].0),
    );
    let held = cluster.inject(Fault::HangAfter.on("GET /**/config").times(1));
    let lock = async {
        held.arrived().await?;
        cluster.0.change_vm(100, |vm| vm.set("lock", "backup"));
        held.clear();
        anyhow::Ok(())
    };
    let (stopped, locked) = tokio::join!(provider.power(&id, PowerAction::Off), lock);
    let (error, ()) = (stopped.unwrap_err(), locked?);
    assert!(
        error.kind == ErrorKind::Locked
            && error.message.contains("task failed: VM is locked (backup)"),
        "{error:?}"
    );
    let history = provider.power_history(&id).await?.context("no history")?;
    assert_eq!(history[0].failure.as_deref(), Some("VM is locked (backup)"));
    assert_eq!(provider.limitations(&id).await?, ["it is locked (backup)"]);
    Ok(())
}

#[tokio::test]
async fn a_launch_makes_one_vm_through_a_lost_race_and_a_clone_that_cannot_be_seen() -> Result<()> {
    let cluster = Cluster::start()?;
    let (pve, request) = (&cluster.0, request("new-1"));
    pve.lose_next_race();
    pve.set_slow_clones(true);
    pve.inject(Fault::LostReply.on("POST /**/clone").after(1).times(1));
    for _ in 0..2 {
        let provider = cluster.connect()?;
        assert!(
            !launcher(&*provider)?
                .launch(&request)
                .await
                .unwrap_err()
                .had_no_effect()
        );
        assert!(launcher(&*provider)?.list(&request.labels).await.is_err());
    }
    pve.set_slow_clones(false);
    let provider = cluster.connect()?;
    let (launcher, own) = (launcher(&*provider)?, || {
        pve.vms()
            .iter()
            .filter(|it| it.1.get("name") == "new-1")
            .count()
    });
    assert_eq!(
        launcher.list(&request.labels).await?[0].state,
        MachineState::Off
    );
    let machine = launcher.launch(&request).await?;
    assert_eq!((own(), pve.vms().len(), pve.images().len()), (1, 5, 1));
    assert_eq!(
        state(&*provider, &machine.provider_id).await?,
        MachineState::Running
    );

    launcher.delete(&machine.provider_id).await?;
    assert_eq!((own(), pve.vms().len(), pve.images().len()), (0, 4, 0));
    Ok(())
}

#[tokio::test]
async fn an_endpoint_that_is_down_is_passed_over_and_mistakes_are_named() -> Result<()> {
    let cluster = Cluster::start()?;
    let closed = tokio::net::TcpSocket::new_v4()?;
    closed.bind(([127, 0, 0, 1], 0).into())?;
    let endpoints = format!(
        "http://{}, {}/api2/json/\n",
        closed.local_addr()?,
        cluster.0.endpoint()
    );
    let connect = |token: String| {
        let secret = [
            ("endpoint".into(), endpoints.clone().into()),
            ("token".into(), token.into()),
        ];
        anyhow::Ok(noderepair_cloud::connect(
            &cluster.settings()?,
            &secret.into(),
        )?)
    };
    let mistakes = connect(cluster.0.token())?
        .check_server(&["pve2".into(), "pve3".into()])
        .await?;
    assert_eq!(
        mistakes,
        ["Proxmox has no host \"pve3\" (spec.template.locations), only pve1, pve2."]
    );
    let error = connect("hush".into())
        .err()
        .context("accepted")?
        .to_string();
    assert!(
        error.contains("user@realm!name=secret") && !error.contains("hush"),
        "{error}"
    );
    Ok(())
}

#[tokio::test]
async fn a_clone_that_fails_after_its_call_has_ended_fails_the_launch() -> Result<()> {
    let cluster = Cluster::start()?;
    let (provider, request) = (cluster.connect()?, request("new-1"));
    let launch = async || anyhow::Ok(launcher(&*provider)?.launch(&request).await.unwrap_err());
    cluster.0.set_slow_clones(true);
    assert_eq!(launch().await?.kind, ErrorKind::Unknown);
    cluster
        .0
        .fail_clones("clone failed: No space left on device");
    assert_eq!(
        (launch().await?.kind, cluster.0.changes()),
        (ErrorKind::NoRoom, 1)
    );
    Ok(())
}
