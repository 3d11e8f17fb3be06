//! A set's credentials, the machine behind each of its nodes, and what a new one would join with.

use std::net::IpAddr;

use futures::{StreamExt, stream};
use kube::ResourceExt;
use noderepair_api::NodeSet;
use noderepair_api::conditions::some_of;
use noderepair_cloud::{ErrorKind, Machine, Provider, capabilities};
use noderepair_fleet::{Fleet, NodeView, Wait, skew};
use noderepair_provisioning::bootstrap::{Depth, oldest_server};
use noderepair_provisioning::{Failure, Machines, matching};
use noderepair_runtime::bounded;

use super::{Report, Session, Snapshot};

const CALLS_AT_ONCE: usize = 4;

pub async fn check(
    session: &Session,
    snapshot: &Snapshot,
    machines: &Machines,
    set: &NodeSet,
    report: &mut Report,
) {
    let (fleet, subject) = (&snapshot.fleet, format!("NodeSet {}", set.name_any()));
    report.on("credentials");
    if let Some(spec) = &set.spec.provider {
        let accepted = async {
            let calls = machines.at(Some(spec), "");
            let provider = calls.provider().await?;
            calls.answer(provider.check().await).map(|()| provider)
        };
        match accepted.await {
            Ok(provider) => {
                let name = spec.name();
                report.ok(format!("{subject}: {name} accepts the credentials."));
                map_nodes(fleet, &*provider, set, report.on("machines")).await;
            }
            Err(failure) => report.obstacle(&subject, &failure.wait),
        }
    } else {
        report.warn(format!(
            "{subject} has no provider, so it cannot reboot, fence or replace a machine."
        ));
    }
    let Some(template) = &set.spec.template else {
        return;
    };
    report.on("join");
    let joinable = async {
        machines.check_bootstrap(template, Depth::Rehearse).await?;
        let (bootstrap, etcd) = (&machines.backends.bootstrap, &*machines.backends.etcd);
        let oldest = oldest_server(fleet);
        bootstrap.check_prerequisites(template, etcd, oldest).await
    };
    match joinable.await {
        Ok(()) => report.ok(format!("{subject}: a new machine's user data can be made.")),
        Err(failure) => report.obstacle(&subject, &failure.wait),
    }
    if template.version.is_some() {
        match bounded(session.client.apiserver_version()).await {
            Ok(served) => {
                if let Some(wait) = skew::obstacle(template, fleet, &served.git_version) {
                    report.warn(format!("{subject}: {}", wait.message));
                }
            }
            Err(error) => report.unless_made(Err(error)),
        }
    }
}

async fn map_nodes(fleet: &Fleet, provider: &dyn Provider, set: &NodeSet, report: &mut Report) {
    let set_name = set.name_any();
    let state = fleet.set(&set_name);
    let mut nodes: Vec<_> = state.into_iter().flat_map(|set| set.nodes()).collect();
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
            if id.is_empty() {
                return Ok((node, id, None));
            }
            let answer = provider.describe(&id).await;
            Ok::<_, Wait>((node, id, Some(answer)))
        })
        .buffered(CALLS_AT_ONCE);
    let mut mapped = 0;
    while let Some(answered) = answers.next().await {
        let (node, id, answer) = match answered {
            Ok(answered) => answered,
            Err(unmatched) => {
                report.fail(unmatched.message);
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
                return report.obstacle(
                    &subject,
                    &Failure::of_provider(error, chrono::Utc::now()).wait,
                );
            }
            Some(Ok(Some(machine))) => {
                mapped += 1;
                if let Some(why_not) = unverified(node, &machine) {
                    report.warn(format!("Node {name} names the machine {id}, but {why_not}. Make sure that it is the right one."));
                }
                continue;
            }
        };
        report.fail(format!("Node {name} {flaw}."));
    }
    if mapped == nodes.len() {
        report.ok(format!(
            "NodeSet {set_name}: each of its {mapped} nodes has a machine."
        ));
    }
}

/// A wrong providerID would have a repair power off somebody else's machine.
fn unverified(node: &NodeView, machine: &Machine) -> Option<String> {
    let (name, addresses) = (&machine.name, &machine.addresses);
    let own = node.addresses.iter().filter_map(|it| it.parse().ok());
    let own: Vec<IpAddr> = own.collect();
    if !own.is_empty() && !addresses.is_empty() {
        // Names often differ by design, so a shared address settles it.
        let is_shared = own.iter().any(|address| addresses.contains(address));
        let (at, own) = (some_of(addresses), some_of(own));
        return (!is_shared).then(|| format!("that is {name} at {at}, and the Node is at {own}"));
    }
    let host = |name: &str| name.split('.').next().map(str::to_ascii_lowercase);
    (!name.is_empty() && host(name) != host(&node.name))
        .then(|| format!("that is called {name}, and there are no addresses to compare"))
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
        let is_unverified = |name: &str, addresses: &[&str]| {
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
        assert!(!is_unverified("b", &["192.0.2.9", "192.0.2.1"]));
        assert!(is_unverified("a", &["192.0.2.9"]));
        assert!(!is_unverified("A.example", &[]));
        assert!(is_unverified("b", &[]));
    }
}
