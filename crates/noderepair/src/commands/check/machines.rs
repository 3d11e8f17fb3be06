//! A set's credentials, the machine behind each of its nodes, and what a new one would join with.

use std::net::IpAddr;

use futures::{StreamExt, stream};
use kube::ResourceExt;
use noderepair_api::NodeSet;
use noderepair_api::conditions::some_of;
use noderepair_cloud::{ErrorKind, Machine, Provider, capabilities};
use noderepair_fleet::Wait;
use noderepair_fleet::{Fleet, NodeView, skew};
use noderepair_provisioning::Machines;
use noderepair_provisioning::bootstrap::{Depth, oldest_server};
use noderepair_provisioning::matching;
use noderepair_runtime::bounded;

use super::{Level, Report, Session, Snapshot};

const CALLS_AT_ONCE: usize = 4;

pub async fn check(
    session: &Session,
    snapshot: &Snapshot,
    machines: &Machines,
    set: &NodeSet,
    report: &mut Report,
) {
    let subject = format!("NodeSet {}", set.name_any());
    report.on("credentials");
    if let Some(spec) = &set.spec.provider {
        let accepted = async {
            let provider = machines.provider(Some(spec)).await?;
            let checked = provider.check().await;
            checked
                .map(|()| provider)
                .map_err(|error| machines.failure(error))
        };
        match accepted.await {
            Ok(provider) => {
                report.add(
                    Level::Ok,
                    format!("{subject}: {} accepts the credentials.", spec.name()),
                );
                map_nodes(
                    &snapshot.fleet,
                    machines,
                    &*provider,
                    set,
                    report.on("machines"),
                )
                .await;
            }
            Err(failure) => report.obstacle(&subject, &failure.wait),
        }
    } else {
        report.add(
            Level::Warning,
            format!("{subject} has no provider, so it cannot reboot, fence or replace a machine."),
        );
    }
    let Some(template) = &set.spec.template else {
        return;
    };
    report.on("join");
    let joinable = async {
        machines.check_bootstrap(template, Depth::Rehearse).await?;
        let backends = &machines.backends;
        backends
            .bootstrap
            .check_prerequisites(template, &*backends.etcd, oldest_server(&snapshot.fleet))
            .await
    };
    match joinable.await {
        Ok(()) => report.add(
            Level::Ok,
            format!("{subject}: a new machine's user data can be made."),
        ),
        Err(failure) => report.obstacle(&subject, &failure.wait),
    }
    if template.version.is_some() {
        match bounded(session.client.apiserver_version()).await {
            Ok(served) => {
                if let Some(wait) = skew::obstacle(template, &snapshot.fleet, &served.git_version) {
                    report.add(Level::Warning, format!("{subject}: {}", wait.message));
                }
            }
            Err(error) => report.unless_made(Err(error)),
        }
    }
}

async fn map_nodes(
    fleet: &Fleet,
    machines: &Machines,
    provider: &dyn Provider,
    set: &NodeSet,
    report: &mut Report,
) {
    let set_name = set.name_any();
    let mut nodes: Vec<_> = fleet
        .set(&set_name)
        .into_iter()
        .flat_map(|set| set.nodes())
        .collect();
    nodes.sort_by_key(|node| &node.name);
    let mut answers = stream::iter(&nodes)
        .map(|node| async move {
            let spec = set.spec.provider.as_ref();
            let mut id = spec
                .map(|spec| capabilities(spec).machine_id(&node.name, &node.provider_id))
                .unwrap_or_default();
            if node.awaits_match() && id == node.provider_id {
                let named = match provider.named(&node.name).await {
                    Ok(named) => named,
                    Err(error) => return Ok((node, id, Some(Err(error)))),
                };
                id.clone_from(&matching::pick(&node.target(), &named)?.provider_id);
            }
            let answer = if id.is_empty() {
                None
            } else {
                Some(provider.describe(&id).await)
            };
            Ok::<_, Wait>((node, id, answer))
        })
        .buffered(CALLS_AT_ONCE);
    let mut mapped = 0;
    while let Some(answered) = answers.next().await {
        let (node, id, answer) = match answered {
            Ok(answered) => answered,
            Err(unmatched) => {
                report.add(Level::Failed, unmatched.message);
                continue;
            }
        };
        let name = &node.name;
        let flaw = match answer {
            None => "has no spec.providerID, so its machine cannot be found".into(),
            Some(_) if fleet.nodes_of_machine(&id).nth(1).is_some() => {
                let sharers = some_of(fleet.nodes_of_machine(&id).map(|it| &it.name));
                format!("has the providerID {id}, which {sharers} share")
            }
            Some(Ok(None)) => format!("names the machine {id}, which these credentials do not see"),
            Some(Err(error)) if error.kind == ErrorKind::ForeignId => {
                format!("has an unusable providerID: {error}")
            }
            // The operator draws on the same allowance of calls, so one failure ends the check.
            Some(Err(error)) => {
                let subject = format!("NodeSet {set_name}, from node {name} on");
                return report.obstacle(&subject, &machines.failure(error).wait);
            }
            Some(Ok(Some(machine))) => {
                mapped += 1;
                if let Some(why_not) = unverified(node, &machine) {
                    report.add(Level::Warning, format!("Node {name} names the machine {id}, but {why_not}. Make sure that it is the right one."));
                }
                continue;
            }
        };
        report.add(Level::Failed, format!("Node {name} {flaw}."));
    }
    if mapped == nodes.len() {
        report.add(
            Level::Ok,
            format!("NodeSet {set_name}: each of its {mapped} nodes has a machine."),
        );
    }
}

/// A wrong providerID would have a repair power off somebody else's machine.
fn unverified(node: &NodeView, machine: &Machine) -> Option<String> {
    let own: Vec<IpAddr> = node
        .addresses
        .iter()
        .filter_map(|it| it.parse().ok())
        .collect();
    if !own.is_empty() && !machine.addresses.is_empty() {
        // Names often differ by design, so a shared address settles it.
        return (!own
            .iter()
            .any(|address| machine.addresses.contains(address)))
        .then(|| {
            format!(
                "that is {} at {}, and the Node is at {}",
                machine.name,
                some_of(&machine.addresses),
                some_of(&own)
            )
        });
    }
    let host = |name: &str| name.split('.').next().map(str::to_ascii_lowercase);
    (!machine.name.is_empty() && host(&machine.name) != host(&node.name)).then(|| {
        format!(
            "that is called {}, and there are no addresses to compare",
            machine.name
        )
    })
}

#[cfg(test)]
mod tests {
    use noderepair_cloud::MachineState;

    use super::*;

    #[test]
    fn addresses_decide_before_names() {
        let node = NodeView {
            name: "a".into(),
            addresses: vec!["192.0.2.1".into()],
            ..NodeView::default()
        };
        let doubted = |name: &str, addresses: &[&str]| {
            let machine = Machine {
                provider_id: String::new(),
                name: name.into(),
                state: MachineState::Running,
                location: None,
                addresses: addresses.iter().map(|it| it.parse().unwrap()).collect(),
                labels: Default::default(),
                created_at: None,
                cannot_stop: None,
            };
            unverified(&node, &machine).is_some()
        };
        assert!(!doubted("b", &["192.0.2.9", "192.0.2.1"]));
        assert!(doubted("a", &["192.0.2.9"]));
        assert!(!doubted("A.example", &[]));
        assert!(doubted("b", &[]));
    }
}
